// Finds each label a place near its dot, where it covers no other label and no labelled dot.

export const LABEL_HEIGHT = 16;

const DISTANCES = [9, 24, 36, 50, 66, 84, 104, 128];
const DIRECTIONS = 24;
const CLEARANCE = 5;
const CROWDED = 18;

const overlap = (a, b) =>
  a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

/**
 * For each of `dots`, [{x, y, width}], gives its label's box, or null where there is no room.
 * A box's x and y are where a line from the dot meets it, which it needs if it is `far`.
 */
export function placeLabels(dots, width, height) {
  const taken = dots.map(({ x, y }) => ({
    left: x - CLEARANCE,
    right: x + CLEARANCE,
    top: y - CLEARANCE,
    bottom: y + CLEARANCE,
  }));
  const mean = (axis) => dots.reduce((sum, dot) => sum + dot[axis], 0) / dots.length;
  const fits = (box) =>
    box.left >= 2 && box.right <= width && box.top >= 0 && box.bottom <= height &&
    !taken.some((other) => overlap(box, other));
  return dots.map((dot) => {
    // Away from the crowd first, so that lines seldom cross.
    const outward = Math.atan2(dot.y - mean("y"), dot.x - mean("x"));
    // Right beside a dot in a crowd, a label could be any of theirs.
    const isClose = (other) => Math.hypot(other.x - dot.x, other.y - dot.y) < CROWDED;
    const distances = DISTANCES.slice(dots.filter(isClose).length > 1 ? 1 : 0);
    const box = candidates(dot, outward, distances).find(fits) ?? null;
    if (box) taken.push(box);
    return box;
  });
}

function candidates(dot, outward, distances) {
  const all = distances.flatMap((distance) =>
    Array.from({ length: DIRECTIONS }, (_, step) => {
      const turn = ((step - DIRECTIONS / 2) * 2 * Math.PI) / DIRECTIONS;
      const [cos, sin] = [Math.cos(outward + turn), Math.sin(outward + turn)];
      const [x, y] = [dot.x + distance * cos, dot.y + distance * sin];
      const left = cos >= 0 ? x + 2 : x - 2 - dot.width;
      const top = y + ((sin - 1) * LABEL_HEIGHT) / 2;
      const box = { left, top, right: left + dot.width + 4, bottom: top + LABEL_HEIGHT };
      return { ...box, x, y, far: distance > DISTANCES[0], cost: distance + 12 * Math.abs(turn) };
    }),
  );
  return all.sort((a, b) => a.cost - b.cost);
}
