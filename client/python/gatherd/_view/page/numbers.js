/** @param {Packed} packed */
export function unpacked(packed) {
  const letters = atob(packed.slice(1));
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  return packed[0] === "4" ? new Float32Array(bytes.buffer) : new Float64Array(bytes.buffer);
}

/** @param {number} value */
export function numberText(value, digits = 5) {
  if (!Number.isFinite(value)) return String(value);
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e12) return value.toLocaleString("en-US");
  const rounded = Number(value.toPrecision(digits));
  return size < 1e-4 || size >= 1e6 ? rounded.toExponential() : String(rounded);
}

/** @param {number} seconds */
export function durationText(seconds) {
  const size = Math.abs(seconds);
  if (size < 120) return `${Number(seconds.toFixed(size < 1 ? 2 : 1))} s`;
  return size < 7200
    ? `${Number((seconds / 60).toFixed(1))} min`
    : `${Number((seconds / 3600).toFixed(1))} h`;
}

/** @param {number} share */
export const percent = (share) => `${Math.round(100 * share)}%`;

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${numberText(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number[]} ranks */
export function ranksText(ranks) {
  const more = ranks.length > 8 ? ` and ${ranks.length - 8} more` : "";
  return `rank${ranks.length === 1 ? "" : "s"} ${ranks.slice(0, 8).join(", ")}${more}`;
}

/** @param {number} value @param {string} unit */
export function amountText(value, unit) {
  if (unit === "share") return percent(value);
  if (!unit.startsWith("bytes")) return numberText(value, 3);
  const power = Math.min(5, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  const name = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power];
  return `${numberText(value / 1024 ** power, 3)} ${name}${unit.slice(5)}`;
}

/** How many of these rising numbers are at most `limit`. @param {ArrayLike<number>} all @param {number} limit */
export function countUpTo(all, limit) {
  let [low, high] = [0, all.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (all[middle] <= limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** On the straight line between two points. @param {ArrayLike<number>} xs @param {ArrayLike<number>} ys @param {number} x */
export function interpolated(xs, ys, x) {
  const next = countUpTo(xs, x);
  if (next === 0) return Number.NaN;
  if (next === xs.length || xs[next - 1] === x) return ys[next - 1];
  return (
    ys[next - 1] + ((x - xs[next - 1]) / (xs[next] - xs[next - 1])) * (ys[next] - ys[next - 1])
  );
}
