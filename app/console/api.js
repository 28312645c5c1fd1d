// The server's public routes. Keys of rows are strings throughout, so that 64 bits stay whole.

import { apiKey } from "./sign-in.js";

/** With the path prefix of any proxy. */
export const SERVER = new URL("..", import.meta.url).href.slice(0, -1);

const BAD_KEY = ["invalid_key", "key_out_of_range", "key_too_long"];

export class ApiError extends Error {
  /** `status` is 0 where no reply came. */
  constructor(status, code, message) {
    super(message);
    Object.assign(this, { status, code, isBadKey: BAD_KEY.includes(code) });
  }
}

/** Gives the reply's text. It is a POST if there is a body. */
async function send(path, signal, body) {
  const headers = { accept: "application/json" };
  if (body) headers["content-type"] = "application/json";
  // A header holds bytes, and the server compares a key's UTF-8.
  const sentKey = String.fromCharCode(...new TextEncoder().encode(apiKey()));
  if (sentKey) headers.authorization = `Bearer ${sentKey}`;
  const request = { method: body ? "POST" : "GET", body: JSON.stringify(body), cache: "no-store" };
  let reply, text;
  try {
    reply = await fetch(`${SERVER}/v1/${path}`, { ...request, headers, signal });
    text = await reply.text();
  } catch {
    throw new ApiError(0, "unreachable", "The server does not answer.");
  }
  if (reply.ok) return text;
  throw refusal(reply.status, text);
}

function refusal(status, text) {
  try {
    const { code, message } = JSON.parse(text).error;
    if (code) return new ApiError(status, code, message);
  } catch {
    // It is a proxy's own page.
  }
  return new ApiError(status, "unreachable", `A proxy answered ${status} in the server's place.`);
}

async function call(...request) {
  const text = await send(...request);
  try {
    return JSON.parse(text);
  } catch {
    throw refusal(200, text); // Such as a proxy's sign-in page.
  }
}

const enginePath = (table) => `engines/${table.engine}`;
const tablePath = (table) => `${enginePath(table)}/tables/${table.name}`;

export const node = (signal) => call("node", signal);

export const engines = (signal) => call("engines", signal);

export const stats = (table, size, signal) =>
  call(`${tablePath(table)}/stats?sample=${size}`, signal);

export async function sampleKeys(table, size, signal) {
  const lines = await send(`${tablePath(table)}/keys?sample=${size}`, signal);
  return lines.split("\n").filter(Boolean).map((line) => JSON.parse(line));
}

/** {version, rows}, where `rows` maps each key that has a row to its values. */
export async function lookup(table, keys, signal) {
  const features = { rows: { table: table.name, keys, on_missing: "zeros" } };
  const reply = await call(`${enginePath(table)}/lookup`, signal, { features });
  const { values, missing } = reply.features.rows;
  const rows = new Map(keys.map((key, at) => [key, values[at]]));
  for (const at of missing) rows.delete(keys[at]);
  return { version: reply.version, rows };
}

/** [{key, score}], best first and without the key itself, or null if the key has no row. */
export async function nearest(table, key, metric, k, signal) {
  const query = { query: { keys: [key] }, exclude: [[key]], keys_as_strings: true };
  const body = { table: table.name, metric, k, ...query };
  const { keys, scores, missing } = await call(`${enginePath(table)}/search`, signal, body);
  return missing.length ? null : keys[0].map((key, at) => ({ key, score: scores[0][at] }));
}
