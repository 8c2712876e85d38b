// Several runs: a table of them, above their curves.
import { Curves } from "page/curves.js";
import { button, html, show, swatch } from "page/dom.js";
import { counted, durationText, numberText, percent } from "page/numbers.js";
import { colourOf, keysOf, runs } from "page/source.js";
import { badge, stateOf } from "page/verdict.js";
import { choose, chosen, filterOf, linkWith } from "page/view.js";

/** How many of the table's first runs are drawn, unless their boxes say otherwise. */
const DRAWN = 50;
const MOST_SETTINGS = 24;

/** @typedef {{name: string, value: (run: Summary) => number | string | null | undefined, text?: (value: number) => string}} Column */

/** @returns {Column[]} */
function columnsOf() {
  /** @param {"latest" | "config"} field */
  const names = (field) => [...new Set(runs.flatMap((run) => Object.keys(run[field])))];
  const configured = runs.filter((run) => Object.keys(run.config).length > 0);
  const differing = names("config").filter(
    (name) => new Set(configured.map((run) => run.config[name])).size > 1,
  );
  /** @type {Column[]} */
  const columns = [
    ...names("latest")
      .slice(0, 6)
      .map((name) => ({
        name,
        value: (/** @type {Summary} */ run) => run.latest[name],
        text: numberText,
      })),
    ...differing
      .slice(0, MOST_SETTINGS)
      .map((name) => ({ name, value: (/** @type {Summary} */ run) => run.config[name] })),
    { name: "Step", value: (run) => run.step, text: numberText },
    { name: "Time", value: (run) => run.seconds, text: durationText },
    { name: "Goodput", value: (run) => run.goodput, text: percent },
    { name: "Cause", value: (run) => run.cause },
  ];
  const filled = columns.filter((column) =>
    runs.some((run) => (column.value(run) ?? null) !== null),
  );
  return [
    { name: "Run", value: (run) => run.name },
    { name: "State", value: (run) => stateOf(run)[0] },
    ...filled,
  ];
}

/** Runs with no value, or NaN, come last either way. @param {Column[]} columns */
function sortedRuns(columns) {
  const column = columns.find(({ name }) => name === chosen("sort").slice(1)) ?? columns[0];
  const direction = chosen("sort")[0] === "-" ? -1 : 1;
  const passes = filterOf(chosen("runs"));
  const values = runs.map((run) => column.value(run) ?? "NaN");
  const collator = new Intl.Collator("en", { numeric: true });
  return [...runs.keys()]
    .filter((number) => passes(`${runs[number].name} ${stateOf(runs[number])[0]}`))
    .sort((first, second) => {
      const [a, b] = [values[first], values[second]];
      if (a === "NaN" || b === "NaN") return Number(a === "NaN") - Number(b === "NaN");
      return direction * (Number(a) - Number(b) || collator.compare(String(a), String(b)));
    });
}

/** The runs whose boxes are not as they would be by default. */
const flipped = () => new Set(chosen("flipped").split("\n").filter(Boolean));

/** @param {Column} column */
function headOf({ name }) {
  const order = chosen("sort").slice(1) === name ? chosen("sort")[0] : "";
  const sorted = order ? (order === "-" ? "descending" : "ascending") : null;
  return html(
    "th",
    { "aria-sort": sorted },
    button(name, () => choose({ sort: (order === "~" ? "-" : "~") + name, flipped: "" })),
  );
}

/** @param {number} number @param {Column[]} columns @param {boolean} isDrawn */
function rowOf(number, columns, isDrawn) {
  const run = runs[number];
  const box = html("input", {
    type: "checkbox",
    checked: isDrawn ? "" : null,
    "aria-label": `Draw ${run.name}`,
  });
  box.addEventListener("input", () => {
    const all = flipped();
    if (!all.delete(run.name)) all.add(run.name);
    choose({ flipped: [...all].join("\n") });
  });
  const link = html(
    "a",
    { href: linkWith({ run: run.name, zoom: "" }), title: run.name },
    run.name,
  );
  const cells = columns.slice(2).map((column) => {
    const value = column.value(run) ?? "";
    const text = typeof value === "number" && column.text ? column.text(value) : String(value);
    return html("td", { title: text }, text);
  });
  const row = html(
    "tr",
    {},
    html("td", {}, box, swatch(colourOf(number)), link),
    html("td", { title: run.cause }, badge(run)),
    ...cells,
  );
  row.addEventListener("pointerenter", () => emphasize(isDrawn ? number : null));
  row.addEventListener("pointerleave", () => emphasize(null));
  return row;
}

/** @param {number | null} number */
function emphasize(number) {
  for (const line of document.querySelectorAll(".line")) {
    line.classList.toggle(
      "dimmed",
      number !== null && line.getAttribute("data-run") !== String(number),
    );
  }
}

/** @returns {Page} */
export function sweepPage() {
  const filter = html("input", {
    type: "search",
    id: "run-filter",
    placeholder: "Filter runs",
    "aria-label": "Filter runs",
  });
  filter.addEventListener("input", () => choose({ runs: filter.value, flipped: "" }));
  const [title, list, curves] = [html("div", { class: "heading" }), html("table"), new Curves()];
  const top = html(
    "section",
    { id: "runs" },
    html("div", { class: "bar" }, title, filter),
    html("div", { class: "scroller" }, list),
  );
  /** @type {[string, Keys] | undefined} */
  let known;

  async function update() {
    const columns = columnsOf();
    const [order, others] = [sortedRuns(columns), flipped()];
    const drawn = order.filter((number, place) => place < DRAWN !== others.has(runs[number].name));
    if (document.activeElement !== filter) filter.value = chosen("runs");
    const states = runs.map((run) => stateOf(run)[0]);
    const counts = [...new Set(states)]
      .sort()
      .map((state) => `${states.filter((one) => one === state).length} ${state}`);
    const facts = [
      ...counts,
      ...(drawn.length < runs.length ? [`${drawn.length} drawn`] : []),
    ].join(" · ");
    show(title, facts, () => [
      html("h1", {}, counted(runs.length, "run")),
      html("span", { class: "note" }, facts),
    ]);
    const head = html("thead", {}, html("tr", {}, ...columns.map(headOf)));
    show(list, [runs, location.hash], () => [
      head,
      html("tbody", {}, ...order.map((one) => rowOf(one, columns, drawn.includes(one)))),
    ]);
    const version = String(drawn.map((number) => [number, runs[number].columns]));
    if (known?.[0] !== version) known = [version, await keysOf(drawn)];
    await curves.update(drawn, known[1], null);
  }
  return { root: html("div", {}, top, curves.root), update };
}
