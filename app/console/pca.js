// The first two principal components of some rows.
//
// With X the centred rows, each is an eigenvector of X·Xᵀ. Lanczos's method finds one in a few
// dozen passes over X. Plain power iteration needs thousands where the variances are close, as
// they are in most embeddings.

const MOST_STEPS = 48;
const NEGLIGIBLE = 1e-12;

function dot(a, b) {
  let sum = 0;
  for (let at = 0; at < a.length; at++) sum += a[at] * b[at];
  return sum;
}

function addScaled(target, scale, source) {
  for (let at = 0; at < target.length; at++) target[at] += scale * source[at];
}

/** The weighted sum of `vectors`. */
function combine(vectors, weights) {
  const sum = new Float64Array(vectors[0].length);
  vectors.forEach((vector, at) => addScaled(sum, weights[at], vector));
  return sum;
}

/** Of length 1, or still zero. */
export function unit(vector) {
  const copy = Float64Array.from(vector);
  const length = Math.sqrt(dot(copy, copy)) || 1;
  return copy.map((value) => value / length);
}

/** {points: [[x, y]], shares: [of the variance on x, on y]}. An axis with none is all zeros. */
export function project(vectors) {
  const rows = vectors.map((vector) => Float64Array.from(vector));
  const sumOfSquares = () => rows.reduce((sum, row) => sum + dot(row, row), 0);
  const size = sumOfSquares();
  const mean = combine(rows, rows.map(() => 1 / rows.length));
  for (const row of rows) addScaled(row, -1, mean);
  const total = sumOfSquares();
  // Equal rows leave only the mean's rounding, which must not be drawn as a spread.
  const floor = Math.max(NEGLIGIBLE * total, NEGLIGIBLE ** 2 * size);

  const [xs, ys] = [1, 2].map((seed) => {
    if (sumOfSquares() <= floor) return new Float64Array(rows.length);
    const axis = unit(combine(rows, leadingVector(rows, seed)));
    const scores = Float64Array.from(rows, (row) => dot(row, axis));
    rows.forEach((row, at) => addScaled(row, -scores[at], axis));
    // An axis has no sign of its own. This one rarely flips when a few rows change.
    const skew = scores.reduce((sum, score) => sum + score ** 3, 0);
    return skew < 0 ? scores.map((score) => -score) : scores;
  });
  return {
    points: rows.map((_, at) => [xs[at], ys[at]]),
    shares: [xs, ys].map((scores) => dot(scores, scores) / (total || 1)),
  };
}

/** The eigenvector of X·Xᵀ with the greatest eigenvalue. */
function leadingVector(rows, seed) {
  const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647 - 0.5;
  const basis = [];
  const images = [];
  let next = Float64Array.from(rows, random);
  while (basis.length < Math.min(MOST_STEPS, rows.length)) {
    basis.push(unit(next));
    const across = combine(rows, basis.at(-1));
    const image = Float64Array.from(rows, (row) => dot(row, across));
    images.push(image);
    next = image.slice();
    // Twice, since once leaves rounding errors that grow.
    for (const known of [...basis, ...basis]) addScaled(next, -dot(next, known), known);
    if (dot(next, next) <= NEGLIGIBLE ** 2 * dot(images[0], images[0])) break;
  }
  const reduced = basis.map((vector) => Float64Array.from(images, (image) => dot(vector, image)));
  return combine(basis, leadingOfSmall(reduced));
}

/** Squaring a symmetric matrix again and again leaves each row a multiple of that eigenvector. */
function leadingOfSmall(matrix) {
  for (let round = 0; round < 24; round++) {
    const trace = matrix.reduce((sum, row, at) => sum + row[at], 0) || 1;
    const scaled = matrix.map((row) => row.map((value) => value / trace));
    matrix = scaled.map((row) => Float64Array.from(scaled, (other) => dot(row, other)));
  }
  return matrix.reduce((best, row) => (dot(row, row) > dot(best, best) ? row : best));
}
