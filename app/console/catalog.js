// The list of engines, with their aliases, labels and tables.

import { link } from "./address.js";
import { byId, el, muted, put } from "./dom.js";
import { count, counted } from "./format.js";

const FILTER_FROM = 12;
const MOST_LISTED = 300;
const narrow = matchMedia("(max-width: 800px)");

let shown = null;

/** By its name or an alias. Entries, not properties: an engine may be called "constructor". */
function findEngine(catalog, name) {
  const resolved = new Map(Object.entries(catalog.aliases)).get(name) ?? name;
  return catalog.engines.find((engine) => engine.name === resolved);
}

/** The server's description of the table, with its `name` and its `engine`'s, or null. */
export function findTable(catalog, place) {
  const engine = findEngine(catalog, place.engine);
  const table = engine && new Map(Object.entries(engine.tables)).get(place.table);
  return table ? { ...table, name: place.table, engine: engine.name } : null;
}

/** Where to start: a table with rows if there is one, and of this engine if one is named. */
export function firstTable(catalog, engineName) {
  const engines = engineName === null ? catalog.engines : [findEngine(catalog, engineName)];
  const tables = engines.filter(Boolean).flatMap((engine) =>
    Object.entries(engine.tables).map(([table, { rows }]) => ({ engine, table, rows })),
  );
  const first = tables.find(({ rows }) => rows > 0) ?? tables[0];
  return first && { engine: engineName ?? first.engine.name, table: first.table };
}

export function showCatalog(catalog, current) {
  if (byId("catalog").hidden || !current) byId("catalog-fold").open = !(narrow.matches && current);
  byId("catalog").hidden = false;
  const before = shown?.current;
  const moved = current?.engine !== before?.engine || current?.name !== before?.name;
  shown = { catalog, current };
  draw();
  if (moved) byId("engines").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
}

function draw() {
  const { catalog, current } = shown;
  const size = (engine) => Math.max(1, Object.keys(engine.tables).length);
  const total = catalog.engines.reduce((sum, engine) => sum + size(engine), 0);
  const filter = byId("filter");
  filter.hidden = total < FILTER_FROM && !filter.value;
  const matches = (name) => name.toLowerCase().includes(filter.value.trim().toLowerCase());
  const aliasesOf = Map.groupBy(Object.entries(catalog.aliases), ([, engine]) => engine);

  let room = MOST_LISTED;
  const sections = [];
  for (const engine of catalog.engines) {
    const aliases = (aliasesOf.get(engine.name) ?? []).map(([alias]) => alias);
    const whole = [engine.name, engine.label ?? "", ...aliases].some(matches);
    const names = Object.keys(engine.tables).filter((name) => whole || matches(name));
    if (!whole && !names.length) continue;
    if (room > 0) sections.push(section(engine, aliases, names.slice(0, room), current));
    room -= Math.max(1, names.length);
  }
  const list = byId("engines");
  const focused = list.contains(document.activeElement) && document.activeElement.href;
  put(
    list,
    sections,
    !sections.length && muted(total ? "No name matches. Shorten the filter." : "No engines yet."),
    room < 0 && muted(`${count(-room)} more. Filter by name to reach them.`),
  );
  // Row counts change under training, and the keyboard must not lose its place each time.
  [...list.querySelectorAll("a")].find((a) => a.href === focused)?.focus({ preventScroll: true });
}

function section(engine, aliases, names, current) {
  function item(name) {
    const href = link({ engine: engine.name, table: name, key: null, metric: null });
    const isCurrent = engine.name === current?.engine && name === current.name;
    const rows = el("span", { class: "muted" }, counted(engine.tables[name].rows, "row"));
    const attributes = { href, "aria-current": isCurrent ? "page" : null };
    return el("li", {}, el("a", attributes, el("span", {}, name), " ", rows));
  }
  const tag = (alias) =>
    el("span", { class: "tag", title: "Alias" }, el("span", { class: "unseen" }, " alias "), alias);
  return el(
    "section",
    { class: "engine" },
    el("h2", {}, engine.name, aliases.map(tag)),
    engine.label !== null && muted("Label ", el("bdi", {}, engine.label)),
    names.length ? el("ul", {}, names.map(item)) : muted("No tables."),
  );
}

byId("filter").addEventListener("input", draw);
byId("engines").addEventListener("click", (event) => {
  if (!narrow.matches || !event.target.closest("a")) return;
  byId("catalog-fold").open = false;
  byId("main").focus();
});
narrow.addEventListener("change", () => (byId("catalog-fold").open = !narrow.matches));
