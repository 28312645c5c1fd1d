// Numbers and keys as people read them.

import { el } from "./dom.js";

export const count = (number) => number.toLocaleString("en-US");

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** With more digits near the ends, so that one row in 10,000 is neither 0% nor 100%. */
export function percent(share) {
  const value = 100 * share;
  return `${Number(value < 10 ? value.toPrecision(2) : value.toFixed(value > 99 ? 2 : 0))}%`;
}

/** Four significant digits. */
export function figure(number) {
  const size = Math.abs(number);
  if (size === 0) return "0";
  return size < 1e-3 || size >= 1e4 ? number.toExponential(2) : number.toPrecision(4);
}

export function bytes(number) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.floor(Math.log2(Math.max(number, 1)) / 10);
  return `${Number((number / 1024 ** power).toFixed(1))} ${units[power]}`;
}

export function duration(seconds) {
  const units = [["d", 86400], ["h", 3600], ["min", 60]];
  const [unit, size] = units.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Number((seconds / size).toFixed(seconds < 10 * size ? 1 : 0))} ${unit}`;
}

// Characters that show as nothing, or that turn the text around them.
const UNSEEN = /[\p{Cc}\u00ad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]/gu;

/** A key as it is or, where part of it could not be seen, as a JSON string. */
export function keyText(key) {
  if (key !== "" && key === key.trim() && key.search(UNSEEN) < 0) return key;
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(key).replace(UNSEEN, escape);
}

/** Cut in the middle, since long keys often share their start. A 64-bit key is never cut. */
export function shortKey(key, most = 24) {
  const characters = [...keyText(key)];
  if (characters.length <= most) return characters.join("");
  const tail = Math.floor(most / 3);
  return `${characters.slice(0, most - tail - 1).join("")}…${characters.slice(-tail).join("")}`;
}

export function keyNode(key, most = 60) {
  const text = keyText(key);
  const short = shortKey(key, most);
  const attributes = { class: text === key ? "key" : "key escaped" };
  return el("bdi", { ...attributes, title: short === text ? null : text }, short);
}
