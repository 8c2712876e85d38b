import { button, html } from "page/dom.js";
import { choose, chosen, zoom } from "page/view.js";

const MOST_AXES = 200;

/** The bar above the curves. */
export function controls() {
  const filter = html("input", {
    type: "search",
    id: "filter",
    placeholder: "Filter keys, such as: grad layers.1*norm",
    "aria-label": "Filter keys",
  });
  const axis = html("select", { id: "axis" });
  const smoothing = html("input", { type: "range", id: "smoothing", min: 0, max: 1, step: 0.05 });
  const log = html("input", { type: "checkbox", id: "log" });
  const reset = button("Reset zoom", () => choose({ zoom: "" }));
  filter.addEventListener("input", () => choose({ keys: filter.value }));
  axis.addEventListener("change", () =>
    choose({ x: axis.value === "step" ? "" : axis.value, zoom: "" }),
  );
  smoothing.addEventListener("input", () =>
    choose({ smooth: Number(smoothing.value) ? smoothing.value : "" }),
  );
  log.addEventListener("input", () => choose({ log: log.checked ? "1" : "" }));
  const labels = [
    html("label", {}, "Against", axis),
    html("label", {}, "Smoothing", smoothing),
    html("label", {}, log, "Log scale"),
  ];
  const root = html("div", { class: "controls" }, filter, ...labels, reset);
  /** @type {string[]} */
  let known = [];

  /** @param {string[]} curves */
  function update(curves) {
    const x = chosen("x") || "step";
    if (curves !== known || axis.value !== x) {
      // Counters are what people draw against, so they come first if not all keys have room.
      const counters = curves
        .filter((name) => /token|sample|epoch|step|flop/i.test(name))
        .slice(0, MOST_AXES / 2);
      const names = new Set(["step", "time", x, ...counters, ...curves.slice(0, MOST_AXES / 2)]);
      axis.replaceChildren(...[...names].map((name) => html("option", { value: name }, name)));
      [known, axis.value] = [curves, x];
    }
    if (document.activeElement !== filter) filter.value = chosen("keys");
    if (document.activeElement !== smoothing) smoothing.value = chosen("smooth") || "0";
    log.checked = chosen("log") !== "";
    reset.disabled = !zoom();
    reset.title = reset.disabled ? "Drag across a chart to zoom" : "";
  }
  return { root, update };
}
