// The API key: the form that asks for it, and where it is kept.

import { byId } from "./dom.js";

// Servers behind one proxy share an origin, and must not be sent each other's keys.
const ITEM = `api-key ${new URL(".", import.meta.url).pathname}`;

function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null; // Where storage is blocked, a key lasts until the next reload.
  }
}

let key = withStorage((storage) => storage.getItem(ITEM)) ?? "";

export const apiKey = () => key;

export function keepKey(next) {
  key = next;
  withStorage((storage) => (key ? storage.setItem(ITEM, key) : storage.removeItem(ITEM)));
  byId("forget-key").hidden = !key;
}

export function askForKey(reason, { optional = false } = {}) {
  byId("sign-in").hidden = false;
  byId("sign-in-cancel").hidden = !optional;
  byId("sign-in-reason").textContent = reason;
  byId("api-key").focus();
}

export function closeSignIn() {
  byId("api-key").value = "";
  byId("sign-in").hidden = true;
}

export function whenKeyChanges(changed) {
  byId("forget-key").hidden = !key;
  byId("forget-key").addEventListener("click", () => {
    keepKey("");
    location.reload(); // Hidden panels and the scripts' memory still hold what the key has read.
  });
  byId("sign-in-cancel").addEventListener("click", closeSignIn);
  byId("sign-in").addEventListener("submit", (event) => {
    event.preventDefault();
    keepKey(byId("api-key").value.trim());
    closeSignIn();
    changed();
  });
}
