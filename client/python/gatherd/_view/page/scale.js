import { numberText } from "page/numbers.js";

/** @typedef {{value: number, label: string}} Tick */

const CLOCK_STEPS = [1, 2, 5, 10, 15, 30];

/** Maps values to pixels. */
export class Scale {
  low = 0;
  high = 1;

  /** @param {Range2} range @param {Range2} pixels */
  constructor([low, high], pixels, isLog = false) {
    this.pixels = pixels;
    this.isLog = isLog;
    [this.low, this.high] = isLog ? [Math.log10(low), Math.log10(high)] : [low, high];
    if (!(this.low <= this.high)) [this.low, this.high] = [0, 1];
    if (this.high - this.low <= 1e-12 * Math.abs(this.low)) {
      const room = Math.abs(this.low) / 10 || 1;
      [this.low, this.high] = [this.low - room, this.high + room];
    }
  }

  /** NaN for a value that has no place. @param {number} value */
  at(value) {
    const share =
      ((this.isLog ? Math.log10(value) : value) / 2 - this.low / 2) /
      (this.high / 2 - this.low / 2);
    if (!Number.isFinite(share)) return Number.NaN;
    return (
      this.pixels[0] + Math.max(-1e4, Math.min(1e4, share)) * (this.pixels[1] - this.pixels[0])
    );
  }

  /** @param {number} pixel */
  valueAt(pixel) {
    return (
      this.low +
      ((pixel - this.pixels[0]) / (this.pixels[1] - this.pixels[0])) * (this.high - this.low)
    );
  }

  /** @param {number} most @param {string} sort "step", "time" or any other @returns {Tick[]} */
  ticks(most, sort = "") {
    const { low, high } = this;
    if (this.isLog && high - low < 1.5)
      return new Scale([10 ** low, 10 ** high], this.pixels).ticks(most);
    const least = Math.max(high / most - low / most, this.isLog || sort === "step" ? 1 : 0);
    const power = 10 ** Math.floor(Math.log10(least));
    let step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    let [unit, suffix] = [1, ""];
    if (sort === "time") {
      step =
        [1, 60]
          .flatMap((own) => CLOCK_STEPS.map((one) => one * own))
          .find((one) => least >= 1 && one >= least) ?? step;
      if (least > 1800)
        step =
          3600 *
          ([1, 2, 6, 12].find((hours) => 3600 * hours >= least) ?? 24 * Math.ceil(least / 86400));
      [unit, suffix] = step >= 3600 ? [3600, " h"] : step >= 60 ? [60, " min"] : [1, " s"];
    } else if (!this.isLog && Math.max(-low, high) >= 1e4 && step >= 100 && step < 1e12) {
      [unit, suffix] = step >= 1e8 ? [1e9, "G"] : step >= 1e5 ? [1e6, "M"] : [1e3, "k"];
    }
    const first = Math.ceil(low / step - 1e-9);
    const count = Math.min(most + 1, Math.floor(high / step + 1e-9) - first + 1);
    return Array.from({ length: count }, (_, index) => {
      const value = this.isLog ? 10 ** ((first + index) * step) : (first + index) * step + 0;
      return {
        value,
        label: value === 0 ? "0" : numberText(Number((value / unit).toPrecision(12)), 12) + suffix,
      };
    });
  }
}

/**
 * A moving average in both directions, so that it does not lag. It reaches further with `amount`.
 * @param {ArrayLike<number>} steps @param {ArrayLike<number>} values @param {number} amount from 0 to 1
 */
export function smoothed(steps, values, amount) {
  const count = values.length;
  const reach = 0.05 * amount ** 2 * (steps[count - 1] - steps[0]) || 1;
  const [sums, weights] = [new Float64Array(count), new Float64Array(count)];
  for (const direction of [1, -1]) {
    let [sum, weight] = [0, 0];
    const start = direction > 0 ? 0 : count - 1;
    for (let i = start; i >= 0 && i < count; i += direction) {
      const decay = i === start ? 0 : Math.exp(-Math.abs(steps[i] - steps[i - direction]) / reach);
      const counts = Number.isFinite(values[i]);
      sum = sum * decay + (counts ? values[i] : 0);
      weight = weight * decay + (counts ? 1 : 0);
      sums[i] += counts ? sum : Number.NaN;
      weights[i] += weight;
    }
  }
  return sums.map((sum, i) => sum / weights[i]);
}
