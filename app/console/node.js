// The node's state, and the memory of its host and each chip.

import { SERVER } from "./api.js";
import { byId, el, muted, put, terms } from "./dom.js";
import { bytes, count, duration } from "./format.js";

let shown = "";

export function showState(state) {
  const pill = byId("state");
  if (pill.dataset.state !== state) pill.textContent = pill.dataset.state = state;
}

export function showNode(node) {
  showState(node.state);
  const behind = node.journal_version - node.version;
  const facts = terms([
    ["ID", node.node_id],
    ["Platform", node.platform.toUpperCase()],
    ["Processes", node.process_count > 1 && count(node.process_count)],
    ["Version", count(node.version)],
    ["Behind by", behind > 0 && `${count(behind)} (${duration(node.lag_seconds)})`],
    ["Tables", bytes(node.resources.reduce((sum, resource) => sum + resource.bytes, 0))],
  ]);
  const host = meter("Host", "the host", node.host_memory_used_bytes, node.host_memory_limit_bytes);
  const probe = el("a", { href: `${SERVER}/readyz` }, "/readyz");
  const content = el(
    "div",
    {},
    el("h2", {}, "Node"),
    node.state !== "ready" && muted(`It is ${node.state}. See `, probe, " and the server's log."),
    el("dl", { class: "pairs" }, facts),
    el("ul", { class: "chips", "aria-label": "Memory" }, host, node.devices.map(chip)),
  );
  byId("node").hidden = false;
  // Left alone while it reads the same, so that a selection or a reader's place survives a poll.
  if (content.textContent !== shown) put(byId("node"), content);
  shown = content.textContent;
}

function chip(device, at) {
  const name = [`Chip ${at} `, el("span", { class: "muted" }, device.kind)];
  const item = meter(name, `chip ${at}`, device.memory_used_bytes, device.memory_limit_bytes);
  if (!device.healthy) item.append(el("strong", { class: "bad" }, "Unhealthy. Restart the server."));
  return item;
}

function meter(name, spoken, used, limit) {
  const range = { value: used, max: limit, high: 0.9 * limit, optimum: 0 };
  return el(
    "li",
    {},
    el("span", {}, name),
    el("span", { class: "muted" }, `${bytes(used)} of ${bytes(limit)}`),
    el("meter", { ...range, "aria-label": `Memory of ${spoken}` }),
  );
}
