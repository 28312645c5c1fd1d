// A part of the page that waits for the server: loading, then its content or what went wrong.

import { ApiError } from "./api.js";
import { button, el, notice, put } from "./dom.js";

/** "stale" asks for the node and catalog to be read again, and "reload" for everything. */
export const events = new EventTarget();

/** Gives a function that makes a signal and aborts the one before, so late replies are dropped. */
export function newestOnly() {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}

const ADVICE = new Map([
  ["unreachable", ["No connection", "Check that it is running, and that you can reach it."]],
  ["starting", ["The server is starting", "Its tables appear here once they have loaded."]],
  ["queue_full", ["The server is busy", ""]],
  ["cross_origin", ["The server refuses this address", "A proxy must pass the Host header on."]],
]);

export function explain(error, ...more) {
  if (!(error instanceof ApiError)) reportError(error);
  const otherwise = error.isBadKey ? "That is not a key of this table" : "That did not work";
  const [title, advice] = ADVICE.get(error.code) ?? [otherwise, ""];
  const box = notice(title, el("p", {}, `${error.message} ${advice}`), more);
  box.classList.add("error");
  return box;
}

export const retryButton = () =>
  button("Try again", () => events.dispatchEvent(new Event("reload")));

/** Puts what `make` gives into `panel`, unless `signal` has been aborted by then. */
export async function fill(panel, signal, waiting, make) {
  panel.setAttribute("aria-busy", "true");
  // It keeps its height meanwhile, so that the page does not jump at each click.
  panel.style.minHeight = `${panel.offsetHeight}px`;
  put(panel, el("p", { class: "loading" }, waiting));
  let content;
  try {
    content = await make();
  } catch (error) {
    if (signal.aborted) return;
    content = explain(error, ![413, 422].includes(error.status) && retryButton());
    content.setAttribute("role", "alert");
    if ([401, 404].includes(error.status)) events.dispatchEvent(new Event("stale"));
  }
  if (signal.aborted) return;
  put(panel, content);
  panel.style.minHeight = "";
  panel.removeAttribute("aria-busy");
}
