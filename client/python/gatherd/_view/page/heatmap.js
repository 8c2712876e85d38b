import { html, show, showTip } from "page/dom.js";
import { amountText, durationText, numberText, unpacked } from "page/numbers.js";
import { choose, chosen } from "page/view.js";

// It grows lighter all the way, so it reads without its hues.
const RAMP = [
  [44, 52, 112],
  [38, 112, 160],
  [48, 166, 148],
  [150, 206, 104],
  [246, 226, 92],
];
const MOST_HEIGHT = 640;

/** @param {number} share */
function colourAt(share) {
  const place = Math.min(0.9999, Math.max(0, share || 0)) * (RAMP.length - 1);
  const [from, to] = RAMP.slice(Math.floor(place));
  return `rgb(${from.map((own, i) => Math.round(own + (place % 1) * (to[i] - own)))})`;
}

/** Magnitudes are against steps and on a log scale, and all else is against time. @param {Heatmap} map */
function heatmap({ rows, unit, ...packed }) {
  const [x, cells, isLog] = [unpacked(packed.x), unpacked(packed.cells), unit === "magnitude"];
  /** @type {(value: number) => number} */
  const scaled = isLog ? Math.log10 : Number;
  const known = Array.from(cells)
    .filter((cell) => Number.isFinite(scaled(cell)))
    .sort((a, b) => a - b);
  const [low, high] = [unit === "share" ? 0 : (known[0] ?? 0), known.at(-1) ?? 0];
  const rowHeight = Math.min(20, MOST_HEIGHT / rows.length);
  const canvas = html("canvas", {
    width: x.length,
    height: rows.length,
    style: `height:${rowHeight * rows.length}px`,
  });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  cells.forEach((cell, i) => {
    if (Number.isNaN(cell)) return;
    pen.fillStyle = Number.isFinite(cell)
      ? colourAt((scaled(cell) - scaled(low)) / (scaled(high) - scaled(low)))
      : "#e0301e";
    pen.fillRect(i % x.length, Math.floor(i / x.length), 1, 1);
  });
  /** @param {number} column */
  const xText = (column) => (isLog ? `step ${numberText(x[column])}` : durationText(x[column]));
  canvas.addEventListener("pointermove", (event) => {
    const column = Math.min(
      x.length - 1,
      Math.floor((event.offsetX / canvas.clientWidth) * x.length),
    );
    const row = Math.min(rows.length - 1, Math.floor(event.offsetY / rowHeight));
    const cell = cells[row * x.length + column];
    showTip(
      event,
      `${rows[row]}, ${xText(column)}`,
      html(
        "b",
        {},
        Number.isFinite(cell)
          ? amountText(cell, unit)
          : Number.isNaN(cell)
            ? "no value"
            : "not finite",
      ),
    );
  });
  canvas.addEventListener("pointerleave", () => showTip(null));
  const every = Math.ceil(16 / rowHeight);
  const labels = rows.flatMap((title, row) =>
    row % every ? [] : [html("div", { title, style: `height:${every * rowHeight}px` }, title)],
  );
  const ends = [...new Set([0, x.length >> 1, x.length - 1])].map((column) =>
    html("span", {}, xText(column)),
  );
  const ramp = html("i", {
    class: "ramp",
    style: `background:linear-gradient(90deg,${[0, 0.25, 0.5, 0.75, 1].map(colourAt)})`,
  });
  const legend = html(
    "p",
    { class: "note legend" },
    html("span", {}, amountText(low, unit), ramp, amountText(high, unit)),
  );
  return [
    html(
      "div",
      { class: "heatmap" },
      html("div", { class: "rows" }, ...labels),
      canvas,
      html("div", { class: "ends" }, ...ends),
    ),
    legend,
  ];
}

/** One of several heatmaps, with a list to choose it from. @param {"layers" | "map"} choice */
export function heatmapChooser(choice) {
  const [select, place] = [html("select", { "aria-label": "What the map shows" }), html("div")];
  select.addEventListener("change", () => choose({ [choice]: select.value }));
  return {
    root: html("div", { class: "chooser" }, select, place),
    /** Returns the chosen one. @param {string[]} names */
    offer(names) {
      show(select, names, () => names.map((name) => html("option", { value: name }, name)));
      select.value = names.includes(chosen(choice)) ? chosen(choice) : names[0];
      return select.value;
    },
    /** @param {Heatmap | null | undefined} map */
    draw: (map) => show(place, map ?? null, () => (map && map.x.length > 1 ? heatmap(map) : [])),
  };
}
