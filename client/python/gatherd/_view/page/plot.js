// Draws lines as SVG.
import { svg } from "page/dom.js";
import { Scale, smoothed } from "page/scale.js";

const LETTER_WIDTH = 6.6;
const [TOP, BOTTOM, RIGHT] = [20, 22, 14];

/** @param {Drawing} drawing @param {number} width @param {number} height */
export function plot(drawing, width, height) {
  const xRange = drawing.xRange ?? rangeOf(drawing.lines, "x", () => true);
  /** @type {(line: Line, i: number) => boolean} */
  const isDrawn = (line, i) => !drawing.isLog || line.y[i] > 0;
  const all = [...drawing.lines, ...(drawing.band ?? [])];
  let yRange = rangeOf(
    all,
    "y",
    (line, i) => isDrawn(line, i) && line.x[i] >= xRange[0] && line.x[i] <= xRange[1],
  );
  if (yRange[0] > yRange[1]) yRange = rangeOf(all, "y", isDrawn);
  const y = new Scale(yRange, [height - BOTTOM - 4, TOP + 4], drawing.isLog);
  const yTicks = y.ticks(Math.floor(height / 40));
  const left = Math.max(
    40,
    12 + LETTER_WIDTH * Math.max(...yTicks.map(({ label }) => label.length)),
  );
  const x = new Scale(xRange, [left, width - RIGHT]);
  // An inner picture cuts off what lies outside the window.
  const box = {
    x: left - 3,
    y: TOP,
    width: width - RIGHT - left + 6,
    height: height - TOP - BOTTOM,
  };
  const inside = svg("svg", { ...box, viewBox: Object.values(box).join(" ") });
  if (drawing.band) inside.append(band(drawing.band, x, y));
  for (const line of drawing.lines) inside.append(strokes(line, x, y, drawing));
  const picture = svg(
    "svg",
    { width, height, role: "img" },
    ...yTicks.flatMap(({ value, label }) => [
      svg("path", { class: "rule", d: `M${left},${y.at(value)}H${width - RIGHT}` }),
      svg("text", { x: left - 7, y: y.at(value) + 4, "text-anchor": "end" }, label),
    ]),
    ...xLabels(x, drawing.xName, width, height - 6),
    inside,
    ...marks(drawing.marks ?? [], x, width, height),
  );
  return { picture, x, y, top: TOP, bottom: height - BOTTOM };
}

/** Those that would touch a neighbour or the edge are left out. @param {Scale} x @param {string} name @param {number} width @param {number} y */
export function xLabels(x, name, width, y) {
  let free = 0;
  return x.ticks(Math.max(2, Math.floor(width / 70)), name).flatMap(({ value, label }) => {
    const [middle, half] = [x.at(value), (LETTER_WIDTH * label.length) / 2];
    if (middle - half < free || middle + half > width) return [];
    free = middle + half + 8;
    return [svg("text", { x: middle, y, "text-anchor": "middle" }, label)];
  });
}

/** @param {Line[]} lines @param {"x" | "y"} axis @param {(line: Line, i: number) => boolean} counts @returns {Range2} */
export function rangeOf(lines, axis, counts) {
  let [low, high] = [Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY];
  for (const line of lines) {
    const values = line[axis];
    for (let i = 0; i < values.length; i++) {
      if (!Number.isFinite(values[i]) || !counts(line, i)) continue;
      low = Math.min(low, values[i]);
      high = Math.max(high, values[i]);
    }
  }
  return [low, high];
}

/** For each point, its place, or nothing. @param {ArrayLike<number>} xs @param {ArrayLike<number>} ys @param {Scale} x @param {Scale} y */
function places(xs, ys, x, y) {
  return Array.from(xs, (value, i) => {
    const [across, down] = [x.at(value), y.at(ys[i])];
    return Number.isNaN(across + down)
      ? ""
      : `${Math.round(10 * across) / 10},${Math.round(10 * down) / 10}`;
  });
}

/** A point between two gaps becomes a dot. @param {string[]} points */
const through = (points) =>
  points.map((at, i) => at && (points[i - 1] ? `L${at}` : `M${at}h0`)).join("");

/** @param {Line} line @param {Scale} x @param {Scale} y @param {Drawing} drawing */
function strokes(line, x, y, { smoothing, lines, band }) {
  const style = `stroke:${line.colour}`;
  const group = svg("g", { class: "line", style, opacity: line.opacity, "data-run": line.run });
  const points = places(line.x, line.y, x, y);
  if (!smoothing || lines.length <= 10)
    group.append(svg("path", { class: smoothing ? "raw" : "curve", d: through(points) }));
  if (smoothing) {
    const smooth = smoothed(line.step, line.mean ?? line.y, smoothing);
    group.append(svg("path", { class: "curve", d: through(places(line.x, smooth, x, y)) }));
  } else if (
    points.length < (lines.length > 10 ? 2 : band ? 30 : 50) &&
    line.step.length === points.length
  ) {
    group.append(svg("path", { class: "dots", d: points.map((at) => at && `M${at}h0`).join("") }));
  }
  const gaps = Array.from(line.x).filter(
    (at, i) => !Number.isFinite(line.y[i]) && Number.isFinite(at),
  );
  const crosses = [...new Set(gaps.map((at) => 9 * Math.round(x.at(at) / 9)))].map(
    (at) => `M${at - 3},${y.pixels[0] - 4}l6,6m0,-6l-6,6`,
  );
  if (gaps.length > 0) group.append(svg("path", { class: "not-finite", d: crosses.join("") }));
  return group;
}

/** @param {[Line, Line]} edges @param {Scale} x @param {Scale} y */
function band(edges, x, y) {
  const [least, greatest] = edges.map((edge) => places(edge.x, edge.y, x, y).filter(Boolean));
  const outline = [...least, ...greatest.reverse()];
  return svg("path", {
    class: "band",
    style: `fill:${edges[0].colour}`,
    d: outline.length ? `M${outline.join("L")}Z` : null,
  });
}

/** Labels stand in a row of their own, and findings get room first. @param {NonNullable<Drawing["marks"]>} all @param {Scale} x @param {number} width @param {number} height */
function marks(all, x, width, height) {
  /** @type {Range2[]} */
  const taken = [];
  const order = ["finding", "attempt", "rewind"];
  const sorted = [...all].reverse().sort((a, b) => order.indexOf(a.kind) - order.indexOf(b.kind));
  return sorted.flatMap((mark) => {
    const at = x.at(mark.x);
    if (!(at >= x.pixels[0] - 1 && at <= x.pixels[1] + 1)) return [];
    const size = LETTER_WIDTH * 0.92 * mark.label.length;
    const start = [Math.min(Math.max(0, at - size / 2), width - size), at - size, at].find(
      (one) =>
        one >= 0 &&
        one + size <= width &&
        taken.every(([from, to]) => one + size + 6 < from || one > to + 6),
    );
    if (start !== undefined) taken.push([start, start + size]);
    const label =
      start !== undefined &&
      svg("text", { x: start + size / 2, y: 11, "text-anchor": "middle" }, mark.label);
    const line = svg("path", { d: `M${at},${TOP - 4}V${height - BOTTOM}` });
    return [svg("g", { class: `mark ${mark.kind}` }, line, label, svg("title", {}, mark.text))];
  });
}
