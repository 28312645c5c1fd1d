// What the page shows is in the address's fragment, which browsers do not send to a server.

/** {engine, table, key, metric}. An absent key is null, since "" is a key like any other. */
export function place() {
  const fields = new URLSearchParams(location.hash.slice(1));
  return {
    engine: fields.get("engine"),
    table: fields.get("table"),
    key: fields.get("key"),
    metric: fields.get("metric") === "dot" ? "dot" : "cosine",
  };
}

/** The fragment of the present place, with these changes. */
export function link(changes) {
  const { metric, ...rest } = { ...place(), ...changes };
  const fields = Object.entries({ ...rest, metric: metric === "dot" ? metric : null });
  return `#${new URLSearchParams(fields.filter(([, value]) => value !== null))}`;
}

export function go(changes) {
  location.hash = link(changes);
}
