// Keeps the node and the catalog fresh, and shows the table that the address names.

import { link, place } from "./address.js";
import * as api from "./api.js";
import { findTable, firstTable, showCatalog } from "./catalog.js";
import { byId, el, muted, notice, put } from "./dom.js";
import { showNode, showState } from "./node.js";
import { events, explain, newestOnly } from "./panel.js";
import { apiKey, askForKey, keepKey, whenKeyChanges } from "./sign-in.js";
import { closeTable, showTable } from "./table.js";

const POLL_MS = 5000;
const RETRY_MS = 2000;
const PATIENCE_MS = 20000;

const nextPoll = newestOnly();
let catalog = null;
let timer = null;
let trouble = null;

async function poll({ reload = false } = {}) {
  clearTimeout(timer);
  const newest = nextPoll();
  const signal = AbortSignal.any([newest, AbortSignal.timeout(PATIENCE_MS)]);
  let node = null;
  try {
    node = await api.node(signal);
    showNode(node);
    const mustRead = reload || trouble || node.version !== catalog?.version;
    if (mustRead) catalog = await api.engines(signal);
    if (reload || trouble) closeTable();
    showTrouble(null);
    if (mustRead) show();
  } catch (error) {
    if (newest.aborted) return;
    if (error.status === 401) return lock();
    if (!node) showState(error.code === "unreachable" ? "unreachable" : "unknown");
    if (!catalog) put(byId("no-table"));
    showTrouble(error);
  }
  timer = setTimeout(() => document.hidden || poll(), trouble ? RETRY_MS : POLL_MS);
}

function showTrouble(error) {
  // Written only when it changes, since a screen reader reads it out each time.
  if (error?.message !== trouble?.message) {
    put(byId("trouble"), error && explain(error, muted("This page keeps trying.")));
  }
  trouble = error;
}

/** Hides all data, and asks for a key. */
function lock() {
  const refused = "The server does not know that key. Check it, and enter it again.";
  const reason = apiKey() ? refused : "This server needs a key.";
  keepKey("");
  catalog = timer = null;
  closeTable();
  showTrouble(null);
  showState("locked");
  put(byId("no-table"));
  byId("catalog").hidden = byId("node").hidden = true;
  askForKey(reason);
}

function show() {
  if (!catalog) return;
  const first = place().table === null && firstTable(catalog, place().engine);
  if (first) history.replaceState(null, "", link(first));
  const table = findTable(catalog, place());
  showCatalog(catalog, table);
  put(byId("no-table"), !table && whyNoTable());
  if (table) showTable(table);
  else closeTable();
}

function whyNoTable() {
  const { engine, table } = place();
  if (engine !== null || table !== null) {
    const title = `There is no table ${[engine, table ?? "…"].join("/")}`;
    const start = el("a", { href: "#" }, "start again");
    return notice(title, el("p", {}, "It may have been dropped. Choose another, or ", start, "."));
  }
  const command = `tpu-embed import glove.txt words/glove --url ${api.SERVER}`;
  return notice(
    "This server has no tables yet",
    el("p", {}, "Import a file of vectors, and it will appear here:"),
    el("pre", {}, command),
  );
}

const reload = () => poll({ reload: true });
whenKeyChanges(reload);
events.addEventListener("reload", reload);
events.addEventListener("stale", () => poll());
byId("refresh").addEventListener("click", reload);
byId("skip").addEventListener("click", () => byId("main").focus());
addEventListener("hashchange", show);
document.addEventListener("visibilitychange", () => document.hidden || timer === null || poll());
poll();
