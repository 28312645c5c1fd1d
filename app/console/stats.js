// A table's statistics.

import * as api from "./api.js";
import { byId, el, muted } from "./dom.js";
import { count, counted, duration, figure, percent } from "./format.js";
import { fill } from "./panel.js";

const MOST_ROWS = 10000;
const MOST_BYTES = 64 << 20;
const QUANTILES = { min: "Least", p01: "1%", p50: "Median", p99: "99%", max: "Most" };

export function showStats(table, signal) {
  const size = Math.min(MOST_ROWS, Math.floor(MOST_BYTES / (4 * table.spec.dim)));
  const make = async () => statsView(await api.stats(table, size, signal));
  fill(byId("stats"), signal, "Measuring a sample…", make);
}

function statsView({ version, rows, sampled, zero_rows: zeros, norm, age_seconds: age }) {
  if (!norm) return muted("The table has no rows now. Write some, then refresh.");
  const heading = (text, scope) => el("th", { scope }, text);
  const line = ([quantile, name]) =>
    el(
      "tr",
      {},
      heading(name, "row"),
      el("td", {}, figure(norm[quantile])),
      age && el("td", {}, duration(age[quantile])),
    );
  const columns = [el("td"), heading("Norm", "col"), age && heading("Since written", "col")];
  const scope = sampled < rows ? `${count(sampled)} of` : "all";
  return [
    el(
      "table",
      { class: "quantiles" },
      el("thead", {}, el("tr", {}, columns)),
      el("tbody", {}, Object.entries(QUANTILES).map(line)),
    ),
    muted(
      `From ${scope} ${counted(rows, "row")} at version ${count(version)}. `,
      `Zero rows: ${count(zeros)}${zeros ? ` (${percent(zeros / sampled)})` : ""}.`,
    ),
  ];
}
