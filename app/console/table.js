// One table's page: its spec, the form, and the panels that follow the address.

import { go, link, place } from "./address.js";
import { SERVER } from "./api.js";
import { byId, el, notice, put, terms } from "./dom.js";
import { bytes, count, duration, keyText, percent, shortKey } from "./format.js";
import { findNeighbours, showNeighbours } from "./neighbours.js";
import { newestOnly } from "./panel.js";
import { showProjection } from "./projection.js";
import { showRow } from "./row.js";
import { Sample } from "./sample.js";
import { showStats } from "./stats.js";

const TITLE = document.title;
const nextTable = newestOnly();
const nextKey = newestOnly();

/** {identity, table, sample, key, address}, while a table is shown. */
let open = null;

/** Asks the server only for what has changed, so it may be called at every poll. */
export function showTable(table) {
  const { spec } = table;
  byId("table").hidden = false;
  put(byId("table-name"), el("span", { class: "muted" }, `${table.engine} / `), table.name);
  put(byId("facts"), facts(table));
  const identity = JSON.stringify([table.engine, table.name, spec.dim, spec.key, table.rows > 0]);
  if (identity !== open?.identity) openTable(table, identity);
  if (table.rows > 0 && link({}) !== open.address) showKey();
}

export function closeTable() {
  nextTable();
  nextKey();
  open = null;
  byId("table").hidden = true;
  document.title = TITLE;
}

function openTable(table, identity) {
  const signal = nextTable();
  nextKey();
  open = { identity, table };
  document.title = `${table.engine}/${table.name} · ${TITLE}`;
  byId("contents").hidden = !table.rows;
  put(byId("no-rows"), !table.rows && noRows(table));
  if (!table.rows) return;
  open.sample = new Sample(table, signal);
  showStats(table, signal);
  byId("key").placeholder = placeholder(table);
  const idle = document.activeElement === document.body && place().key === null;
  // On a touch screen, focus would cover the page with a keyboard.
  if (idle && matchMedia("(pointer: fine)").matches) byId("key").focus();
}

function showKey() {
  const { table, sample } = open;
  const { metric, key: typed } = place();
  const key = typed === null ? null : canonical(typed, table);
  open.address = link({});
  // A change of metric leaves what is being typed.
  if (key !== open.key) byId("key").value = boxText(key ?? "");
  open.key = key;
  byId("find").elements.metric.value = metric;
  const names = [key !== null && shortKey(key), `${table.engine}/${table.name}`, TITLE];
  document.title = names.filter(Boolean).join(" · ");

  const signal = nextKey();
  const view = { table, sample, key, metric, signal };
  view.neighbours = findNeighbours(view);
  showNeighbours(view);
  showProjection(view);
  showRow(view);
}

/** A text box drops line ends, which would leave another key. */
const boxText = (key) => (/[\r\n]/.test(key) ? keyText(key) : key);

/** An integer as the server spells it, so that "007" and "7" are one point of the projection. */
function canonical(key, table) {
  if (table.spec.key === "string") return key;
  return /^\s*[+-]?\d+\s*$/.test(key) ? BigInt(key).toString() : key;
}

function facts({ spec, rows, placement, bytes: size }) {
  const { optimizer } = spec;
  const whenFull = spec.when_full === "evict" ? "then evicts" : "then refuses";
  return terms([
    ["Rows", count(rows)],
    ["Dimensions", count(spec.dim)],
    ["Keys", spec.key],
    ["Values", spec.dtype],
    ["Size", bytes(size)],
    ["Placement", placement],
    ["Optimizer", optimizer ? `${optimizer.type}, rate ${optimizer.learning_rate}` : "none"],
    ["Most rows", spec.max_rows && `${count(spec.max_rows)}, ${whenFull}`],
    ["Time to live", spec.ttl_seconds && duration(spec.ttl_seconds)],
    ["Admits", spec.admit_probability < 1 && percent(spec.admit_probability)],
  ]);
}

function placeholder({ spec, rows }) {
  if (spec.key === "index") return `Type a key from 0 to ${rows - 1}`;
  return spec.key === "string" ? "Type a key" : "Type an integer key";
}

function noRows({ engine, name }) {
  return notice(
    "This table has no rows yet",
    el("p", {}, "Send it an update or import a file, and they will appear here:"),
    el("pre", {}, `tpu-embed import FILE ${engine}/${name} --url ${SERVER}`),
  );
}

byId("find").addEventListener("submit", (event) => {
  event.preventDefault();
  const { value } = byId("key");
  const typed = open.key && value === boxText(open.key) ? open.key : value;
  const key = open.table.spec.key === "string" ? typed : typed.trim() || null;
  if (key === place().key) showKey();
  else go({ key });
});
byId("metric").addEventListener("change", (event) => go({ metric: event.target.value }));
