// Builds elements. A string only ever becomes a text node, so no key can become markup.

export const byId = (id) => document.getElementById(id);

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(Infinity).filter(Boolean);

/** An attribute that is a function listens for the event of its name. */
export const el = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const put = (parent, ...children) => parent.replaceChildren(...present(children));

export const muted = (...children) => el("p", { class: "muted" }, children);

export const button = (text, click) => el("button", { type: "button", click }, text);

export const notice = (title, ...children) =>
  el("div", { class: "notice" }, el("strong", {}, title), children);

/** The items of a `<dl>`, from [name, value] pairs. Those with no value are left out. */
export const terms = (pairs) =>
  pairs
    .filter(([, value]) => value)
    .map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value)));
