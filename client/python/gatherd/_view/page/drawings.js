// Turns the server's curves into lines.
import { interpolated, unpacked } from "page/numbers.js";
import { colourOf, runs } from "page/source.js";

/**
 * @param {string} name @param {Record<number, Answers["curves"]>} answers
 * @param {string} xName @param {Mark[] | null} events are null if several runs are shown.
 * @returns {Drawing}
 */
export function drawingOf(name, answers, xName, events) {
  /** @type {Drawing} */
  const drawing = { lines: [], xName };
  for (const [number, curves] of Object.entries(answers)) {
    const [run, curve] = [Number(number), curves[name]];
    if (!curve) continue;
    const colour = colourOf(events ? 0 : run);
    /** @param {Points} points @param {string} label @returns {Line} */
    const lineOf = (points, label) => {
      const [mean, rank] = [points.mean, points.rank].map((one) =>
        one ? unpacked(one) : undefined,
      );
      const [step, y] = [unpacked(points.step), unpacked(points.y)];
      return {
        label,
        colour,
        opacity: 1,
        isLast: true,
        run,
        step,
        y,
        mean,
        rank,
        x: xOf(points, step, xName, curves),
      };
    };
    const lines = curve.laps.map((lap, position) => {
      const words = [!events && runs[run].name, curve.laps.length > 1 && `lap ${lap.lap}`];
      const isLast = position === curve.laps.length - 1;
      const opacity = isLast ? 1 : 0.15 + (0.4 * position) / curve.laps.length;
      return { ...lineOf(lap, words.filter(Boolean).join(", ")), isLast, opacity };
    });
    drawing.lines.push(...lines);
    const last = lines.at(-1);
    if (!events || !last) continue;
    if (curve.min && curve.max)
      drawing.band = [lineOf(curve.min, "least"), lineOf(curve.max, "greatest")];
    drawing.marks = events
      .filter((event) => event.prefix === curve.prefix)
      .map((event) => ({
        ...event,
        x: xName === "step" ? event.step : interpolated(last.step, last.x, event.step),
      }));
  }
  return drawing;
}

/** @param {Points} points @param {ArrayLike<number>} steps @param {string} xName @param {Answers["curves"]} curves */
function xOf(points, steps, xName, curves) {
  if (xName === "step") return steps;
  if (xName === "time") return unpacked(points.time);
  if (points.x) return unpacked(points.x);
  // A report has only the other key's thinned curve to go by.
  const other = curves[xName]?.laps.at(-1);
  const [known, values] = other ? [unpacked(other.step), unpacked(other.y)] : [[], []];
  return Array.from(steps, (step) => interpolated(known, values, step));
}
