// One chart, with its cursor and the drag that zooms.
import { html, showTip, svg, swatch } from "page/dom.js";
import { durationText, numberText } from "page/numbers.js";
import { plot } from "page/plot.js";

const MOST_IN_TIP = 8;

export class Chart {
  /** @type {Drawing | null} */ drawing = null;
  /** @type {ReturnType<typeof plot> | null} */ #plotted = null;
  /** @type {number | null} */ #dragStart = null;
  #cursor = svg("g", { class: "cursor" });
  #readout = html("output");
  #area = html("div", { class: "plot" });

  /**
   * @param {string} name
   * @param {{point?: (x: number | null) => void, zoom?: (range: Range2 | null) => void}} tell
   */
  constructor(name, tell = {}) {
    this.name = name;
    const caption = html("figcaption", {}, html("span", { title: name }, name), this.#readout);
    this.root = html("figure", { class: "chart" }, caption, this.#area);
    const point = tell.point ?? ((x) => this.pointAt(x));
    const leave = () => {
      this.#dragStart = null;
      point(null);
      showTip(null);
    };
    this.#area.addEventListener("pointerdown", (event) => {
      if (!tell.zoom || event.button !== 0) return;
      this.#dragStart = this.#pixelOf(event);
      this.#area.setPointerCapture(event.pointerId);
    });
    this.#area.addEventListener("pointermove", (event) => {
      if (!this.#plotted) return;
      const x = this.#snapped(event, this.#plotted);
      point(x);
      this.#showTip(event, x);
    });
    this.#area.addEventListener("pointerup", (event) => {
      const [start, end, scale] = [this.#dragStart, this.#pixelOf(event), this.#plotted?.x];
      leave();
      if (!scale || start === null || Math.abs(end - start) < 6) return;
      tell.zoom?.([scale.valueAt(Math.min(start, end)), scale.valueAt(Math.max(start, end))]);
    });
    this.#area.addEventListener("pointerleave", leave);
    this.#area.addEventListener("pointercancel", leave);
    this.#area.addEventListener("dblclick", () => tell.zoom?.(null));
  }

  get width() {
    return this.#area.clientWidth;
  }

  /** @param {Drawing | null} drawing */
  draw(drawing = this.drawing) {
    this.drawing = drawing;
    if (!drawing || this.width === 0) return;
    const hasPoints = drawing.lines.some((line) => line.x.length > 0);
    this.#plotted = hasPoints ? plot(drawing, this.width, this.#area.clientHeight) : null;
    this.#plotted?.picture.append(this.#cursor);
    this.#plotted?.picture.setAttribute("aria-label", `${this.name} against ${drawing.xName}`);
    this.#area.replaceChildren(
      this.#plotted?.picture ?? html("p", { class: "note" }, "No values here"),
    );
    this.pointAt(null);
  }

  /** With no cursor, the caption has the last value. @param {number | null} x */
  pointAt(x) {
    const plotted = this.#plotted;
    const points = this.#pointsNear(x ?? Number.NaN).filter(({ line }) => line.isLast);
    this.#readout.textContent = points.length === 1 ? numberText(points[0].y) : "";
    this.#cursor.replaceChildren();
    if (!plotted || x === null) return;
    const [at, [left, right]] = [plotted.x.at(x), plotted.x.pixels];
    if (!(at >= left - 1 && at <= right + 1)) return;
    this.#cursor.append(svg("path", { d: `M${at},${plotted.top}V${plotted.bottom}` }));
    if (this.#dragStart !== null) {
      const [start, width] = [Math.min(at, this.#dragStart), Math.abs(at - this.#dragStart)];
      this.#cursor.append(
        svg("rect", { x: start, width, y: plotted.top, height: plotted.bottom - plotted.top }),
      );
    }
    for (const point of points.length <= MOST_IN_TIP ? points : []) {
      const [cx, cy] = [plotted.x.at(point.x), plotted.y.at(point.y)];
      if (cx >= left - 1 && cx <= right + 1 && cy >= 0)
        this.#cursor.append(svg("circle", { cx, cy, r: 3.5, style: `fill:${point.line.colour}` }));
    }
  }

  /** @param {PointerEvent} event */
  #pixelOf(event) {
    const [left, right] = this.#plotted?.x.pixels ?? [0, 0];
    return Math.max(left, Math.min(right, event.clientX - this.#area.getBoundingClientRect().left));
  }

  /**
   * Many points share a pixel, so that a spike could not be hit otherwise.
   * @param {PointerEvent} event @param {ReturnType<typeof plot>} plotted
   */
  #snapped(event, { x, y }) {
    const [across, down] = [
      this.#pixelOf(event),
      event.clientY - this.#area.getBoundingClientRect().top,
    ];
    let [best, least] = [x.valueAt(across), Number.POSITIVE_INFINITY];
    for (const line of this.#dragStart === null ? (this.drawing?.lines ?? []) : []) {
      for (let i = 0; i < line.x.length; i++) {
        const aside = x.at(line.x[i]) - across;
        const distance = Math.abs(aside) <= 3 ? Math.hypot(aside, y.at(line.y[i]) - down) : least;
        if (distance < least) [best, least] = [line.x[i], distance];
      }
    }
    return best;
  }

  /** Each line's nearest point, or its last for NaN. @param {number} x */
  #pointsNear(x, lines = this.drawing?.lines ?? []) {
    const [low, high] = this.drawing?.xRange ?? [
      Number.NEGATIVE_INFINITY,
      Number.POSITIVE_INFINITY,
    ];
    return lines.flatMap((line) => {
      let best = -1;
      for (let i = 0; i < line.x.length; i++) {
        if (
          line.x[i] >= low &&
          line.x[i] <= high &&
          !(Math.abs(line.x[i] - x) >= Math.abs(line.x[best] - x))
        )
          best = i;
      }
      return best < 0
        ? []
        : [
            {
              line,
              x: line.x[best],
              y: line.y[best],
              step: line.step[best],
              rank: line.rank?.[best],
            },
          ];
    });
  }

  /** @param {PointerEvent} event @param {number} x */
  #showTip(event, x) {
    const { drawing } = this;
    const plotted = this.#plotted;
    if (!drawing || !plotted) return;
    const down = event.clientY - this.#area.getBoundingClientRect().top;
    /** @param {{x: number, y: number}} point */
    const distance = (point) =>
      Math.hypot(plotted.y.at(point.y) - down || 0, plotted.x.at(point.x) - plotted.x.at(x));
    const points = this.#pointsNear(x).sort((a, b) => distance(a) - distance(b));
    if (points.length === 0) return;
    const [nearest] = points;
    const place =
      drawing.xName === "time"
        ? `after ${durationText(nearest.x)}`
        : `${drawing.xName} ${numberText(nearest.x)}`;
    const values = points
      .slice(0, MOST_IN_TIP)
      .sort((a, b) => b.y - a.y)
      .map((point) => {
        const where =
          point.step !== nearest.step && point.line.run >= 0
            ? ` at step ${numberText(point.step)}`
            : "";
        const text = `${numberText(point.y)}  ${point.line.label}${where}`;
        return html(point === nearest ? "b" : "span", {}, swatch(point.line.colour), text);
      });
    const edges = this.#pointsNear(nearest.x, drawing.band ?? [])
      .reverse()
      .map(({ line, y, rank, step }) => {
        const where = step === nearest.step ? "" : ` at step ${numberText(step)}`;
        return `${line.label} ${numberText(y)}, on ${Number(rank) < 0 ? "a guest" : `rank ${rank}`}${where}`;
      });
    const marks = (drawing.marks ?? []).filter(
      (mark) => Math.abs(plotted.x.at(mark.x) - plotted.x.at(x)) < 5,
    );
    const step =
      drawing.xName !== "step" && nearest.line.run >= 0 ? `, step ${numberText(nearest.step)}` : "";
    showTip(
      event,
      html("span", { class: "note" }, place + step),
      ...values,
      ...edges,
      ...marks.slice(-3).map((mark) => mark.text),
    );
  }
}
