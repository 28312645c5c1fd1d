// The list of a key's nearest neighbours. Each is a link to its own.

import { link } from "./address.js";
import * as api from "./api.js";
import { byId, el, muted, notice, put } from "./dom.js";
import { counted, figure, keyNode, shortKey } from "./format.js";
import { fill } from "./panel.js";

const NEIGHBOURS = 10;
const SUGGESTIONS = 8;

/** Gives [{key, score}], or null where there is no key or it has no row. */
export async function findNeighbours({ table, key, metric, signal }) {
  return key === null ? null : api.nearest(table, key, metric, NEIGHBOURS, signal);
}

export function showNeighbours(view) {
  const { key, metric, signal } = view;
  const [title, panel] = [byId("neighbours-title"), byId("neighbours")];
  // The link that was followed is about to go, and the keyboard's place would go with it.
  if (panel.contains(document.activeElement)) title.focus({ preventScroll: true });
  put(title, key === null ? "Nearest neighbours" : ["Nearest to ", keyNode(key, 40)]);
  fill(panel, signal, "Searching every row…", async () => {
    if (key === null) return [muted("Type a key to see what is near it."), suggestions(view)];
    const found = await view.neighbours;
    const outcome = found ? counted(found.length, "neighbour") : "no row";
    byId("spoken").textContent = `${shortKey(key)}: ${outcome}`;
    if (!found) return [noRow(view), suggestions(view)];
    if (!found.length) return muted("This is the table's only row. Write more to compare them.");
    const scale = metric === "cosine" ? 1 : Math.max(...found.map(({ score }) => Math.abs(score)));
    return [
      el("ol", { class: "neighbours" }, found.map((each) => item(each, scale))),
      found.every(({ score }) => score === 0) &&
        muted("Every score is 0, as for a row of zeros, so this order means nothing."),
    ];
  });
}

function item({ key, score }, scale) {
  const figures = el("span", { class: "score" }, figure(score));
  figures.style.setProperty("--share", Math.max(0, score / (scale || 1)));
  return el("li", {}, el("a", { href: link({ key }) }, keyNode(key), " ", figures));
}

function noRow({ table }) {
  const exact = table.spec.key === "string" ? "Case and spaces count. " : "";
  const causes = "It may not have been written yet, or it was deleted, evicted or has expired.";
  return notice("This key has no row", el("p", {}, exact, causes));
}

/** Fills in by itself, so that a slow sample holds up nothing else. */
function suggestions({ table, sample }) {
  const box = el("div");
  sample.drawn.then(({ keys }) => {
    const known = keys.length || table.spec.key !== "index" ? keys : ["0"];
    const step = Math.ceil(known.length / SUGGESTIONS);
    const some = known.filter((_, at) => at % step === 0);
    if (!some.length) return;
    const item = (key) => el("li", {}, el("a", { href: link({ key }) }, keyNode(key, 24)));
    put(box, muted("Some keys to try:"), el("ul", { class: "suggestions" }, some.map(item)));
  });
  return box;
}
