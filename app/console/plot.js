// Draws projected rows. It works in the screen's pixels, so that labels stay legible on a phone.

import { go } from "./address.js";
import { el, put, svg } from "./dom.js";
import { counted, shortKey } from "./format.js";
import { LABEL_HEIGHT, placeLabels } from "./labels.js";

const MARGIN = 22;
const REACH = 14;
const RADII = { sampled: 2.2, near: 4, chosen: 6 };

/** `marks` are [{key, kind, point}], the most important first. `signal` ends the redrawing. */
export function plot(marks, signal) {
  const label = `A scatter plot of ${counted(marks.length, "row")}`;
  const frame = el("div", { class: "plot", role: "img", "aria-label": label });
  const observer = new ResizeObserver(() => frame.clientWidth && draw(frame, marks));
  observer.observe(frame);
  signal.addEventListener("abort", () => observer.disconnect());
  return frame;
}

/** Gives each mark its x and y, at one scale on both axes so that distances can be compared. */
function fit(marks, width, height) {
  const [across, up] = [0, 1].map((axis) => {
    const values = marks.map((mark) => mark.point[axis]);
    const [least, most] = [Math.min(...values), Math.max(...values)];
    return { middle: (least + most) / 2, span: most - least };
  });
  const step = Math.max(across.span / (width - 2 * MARGIN), up.span / (height - 2 * MARGIN)) || 1;
  return marks.map((mark) => ({
    ...mark,
    x: width / 2 + (mark.point[0] - across.middle) / step,
    y: height / 2 - (mark.point[1] - up.middle) / step,
  }));
}

function draw(frame, marks) {
  const [width, height] = [frame.clientWidth, frame.clientHeight];
  const dots = fit(marks, width, height);
  const named = dots.filter((dot) => dot.kind !== "sampled");
  const circles = dots.map(({ key, kind, x, y }) =>
    svg("circle", { class: kind, cx: x, cy: y, r: RADII[kind], "data-key": key }),
  );
  const texts = named.map(({ key, kind }) => svg("text", { class: kind }, shortKey(key)));
  const [leaders, pointed] = [svg("g"), svg("g", { class: "pointed" })];
  const canvas = svg("svg", { width, height }, leaders, circles.reverse(), texts, pointed);
  put(frame, canvas);

  const sized = named.map((dot, at) => ({ ...dot, width: texts[at].getComputedTextLength() }));
  const boxes = placeLabels(sized, width, height);
  boxes.forEach((box, at) => {
    if (!box) return texts[at].remove();
    texts[at].setAttribute("x", box.left);
    texts[at].setAttribute("y", box.top + LABEL_HEIGHT / 2);
    const { x: x1, y: y1 } = named[at];
    if (box.far) leaders.append(svg("line", { x1, y1, x2: box.x, y2: box.y }));
  });

  function dotUnder(event) {
    const { left, top } = canvas.getBoundingClientRect();
    const distance = (dot) => Math.hypot(event.clientX - left - dot.x, event.clientY - top - dot.y);
    const closest = dots.reduce((best, dot) => (distance(dot) < distance(best) ? dot : best));
    return named[texts.indexOf(event.target)] ?? (distance(closest) <= REACH ? closest : null);
  }
  canvas.addEventListener("pointermove", (event) => {
    const dot = dotUnder(event);
    canvas.classList.toggle("pointing", Boolean(dot));
    put(pointed, dot && highlight(dot, width, !boxes[named.indexOf(dot)]));
  });
  canvas.addEventListener("pointerleave", () => put(pointed));
  canvas.addEventListener("click", (event) => {
    const dot = dotUnder(event);
    if (dot) go({ key: dot.key });
  });
}

function highlight({ key, x, y }, width, needsName) {
  const onLeft = x > width / 2;
  const beside = { x: x + (onLeft ? -12 : 12), y, "text-anchor": onLeft ? "end" : "start" };
  return [svg("circle", { cx: x, cy: y, r: 8 }), needsName && svg("text", beside, shortKey(key))];
}
