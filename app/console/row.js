// One key's row: a bar for each value, and the numbers themselves.

import * as api from "./api.js";
import { byId, el, muted, svg, terms } from "./dom.js";
import { count, counted, figure, keyText } from "./format.js";
import { fill } from "./panel.js";

const MOST_BARS = 256;

export function showRow({ table, key, signal }) {
  fill(byId("row"), signal, "Reading the row…", async () => {
    if (key === null) return muted("Look up a key to see its values.");
    const { version, rows } = await api.lookup(table, [key], signal).catch((error) => {
      // The neighbours' panel says what is wrong with the key.
      if (error.isBadKey) return { rows: new Map() };
      throw error;
    });
    return rows.has(key) ? rowView(key, rows.get(key), version) : muted("This key has no row.");
  });
}

function rowView(key, values, version) {
  const facts = terms([
    ["Key", el("bdi", { class: "key" }, keyText(key))],
    ["Norm", figure(Math.hypot(...values))],
    ["Least", figure(Math.min(...values))],
    ["Most", figure(Math.max(...values))],
    ["Read at version", count(version)],
  ]);
  return [
    el("dl", { class: "facts" }, facts),
    bars(values),
    el(
      "details",
      {},
      el("summary", {}, counted(values.length, "value")),
      el("pre", { tabindex: 0 }, `[${values.join(", ")}]`),
    ),
  ];
}

/** In a wide row, a bar spans the least and the greatest of several values. */
function bars(values) {
  const each = Math.ceil(values.length / MOST_BARS);
  const scale = Math.max(...values.map(Math.abs)) || 1;
  const width = Math.max(Math.ceil(values.length / each), 8);
  const marks = [];
  for (let x = 0; x * each < values.length; x++) {
    const some = values.slice(x * each, (x + 1) * each);
    const [up, down] = [Math.max(0, ...some) / scale, -Math.min(0, ...some) / scale];
    if (up) marks.push(svg("rect", { class: "up", x, y: -up, width: 0.8, height: up }));
    if (down) marks.push(svg("rect", { class: "down", x, y: 0, width: 0.8, height: down }));
  }
  const box = { viewBox: `0 -1 ${width} 2`, preserveAspectRatio: "none" };
  const attributes = { class: "bars", role: "img", "aria-label": "The values as bars", ...box };
  return svg("svg", attributes, svg("line", { x2: width }), marks);
}
