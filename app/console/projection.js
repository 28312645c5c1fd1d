// Gathers the rows to project, and says what the picture shows.

import * as api from "./api.js";
import { button, byId, el, muted } from "./dom.js";
import { counted, percent } from "./format.js";
import { fill, newestOnly, retryButton } from "./panel.js";
import { project, unit } from "./pca.js";
import { plot } from "./plot.js";
import { askForKey } from "./sign-in.js";

const nextPicture = newestOnly();
let shown = null;

export function showProjection(view) {
  shown = view;
  const signal = AbortSignal.any([view.signal, nextPicture()]);
  fill(byId("projection"), signal, "Projecting…", async () => {
    const near = await nearRows(view, signal);
    const sample = await view.sample.rows(near.version);
    signal.throwIfAborted();
    byId("extent").hidden = !(near.rows.size && sample.rows.size);
    const alone = near.rows.size && byId("extent").querySelector(":checked").value === "near";
    const sampled = alone ? new Map() : sample.rows;
    return [picture(view, near.rows, sampled, signal), sample.error && whyNoSample(sample.error)];
  });
}

/** The key's own row first, then its neighbours' in order. */
async function nearRows({ table, key, neighbours }, signal) {
  const found = await neighbours.catch(() => null); // Their own panel shows the error.
  if (!found) return { rows: new Map() };
  return api.lookup(table, [key, ...found.map((neighbour) => neighbour.key)], signal);
}

function picture({ key: chosen, metric }, near, sampled, signal) {
  const rows = new Map([...near, ...[...sampled].filter(([key]) => !near.has(key))]);
  if (!rows.size) return muted("Look up a key that has a row to see where its neighbours lie.");
  const vectors = [...rows.values()];
  const { points, shares } = project(metric === "cosine" ? vectors.map(unit) : vectors);
  const kindOf = (key) => (!near.has(key) ? "sampled" : key === chosen ? "chosen" : "near");
  const marks = [...rows.keys()].map((key, at) => ({ key, kind: kindOf(key), point: points[at] }));

  const entry = (kind, text) => el("span", { class: `legend ${kind}` }, text);
  const kept = shares[0] + shares[1];
  const what = metric === "cosine" ? "directions" : "rows";
  const method = kept
    ? `PCA of the ${what}, showing ${percent(kept)} of their variance.`
    : `The ${what} are all the same, so they lie on one point.`;
  const caption = el(
    "figcaption",
    {},
    near.has(chosen) && [entry("chosen", "Key"), entry("near", "Neighbours")],
    sampled.size > 0 && entry("sampled", `Sample of ${counted(sampled.size, "row")}`),
    el("span", { class: "method" }, method),
  );
  return el("figure", {}, plot(marks, signal), caption);
}

function whyNoSample(error) {
  const note = (...children) => el("p", { class: "muted note" }, children);
  if (error.code !== "forbidden") return note(`No sample. ${error.message} `, retryButton());
  const ask = () => askForKey("Sampling a table needs an admin key.", { optional: true });
  const reason = "Sampling keys needs the admin scope, so only neighbours are projected. ";
  return note(reason, button("Enter an admin key", ask));
}

byId("extent").addEventListener("change", () => showProjection(shown));
