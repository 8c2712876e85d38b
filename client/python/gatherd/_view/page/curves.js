// The charts of all keys. They share a cursor and a zoom, and only those in sight are asked for.
import { Chart } from "page/chart.js";
import { controls } from "page/controls.js";
import { html, note, show } from "page/dom.js";
import { drawingOf } from "page/drawings.js";
import { numberText } from "page/numbers.js";
import { Paged } from "page/paged.js";
import { rangeOf } from "page/plot.js";
import { isInSight } from "page/sight.js";
import { ask, runs } from "page/source.js";
import { choose, chosen, filterOf, zoom } from "page/view.js";

/** Such as "train/grad" for "train/grad/head/norm", and "train" for "train/loss". @param {string} name */
const groupOf = (name) => name.split("/", 3).slice(0, -1).join("/");

export class Curves {
  /** For each chart, what it was loaded for and what it was drawn with. @type {Map<Chart, string[]>} */
  #charts = new Map();
  /** @type {Map<string, Paged>} */ #groups = new Map();
  /** @type {Map<string, string[]>} */ #names = new Map();
  /** @type {[Keys?, string?]} */ #listed = [];
  /** @type {number | null} */ #cursor = null;
  #controls = controls();
  #headlines = new Paged("grid headlines", 12, (name) => this.#chart(name));
  #others = new Paged("groups", 24, (name) => this.#group(name));
  #empty = html("div");
  root = html(
    "section",
    { id: "curves" },
    this.#controls.root,
    this.#empty,
    this.#headlines.root,
    this.#others.root,
  );

  /** @param {number[]} numbers @param {Keys} keys @param {Mark[] | null} events are null if several runs are shown. */
  async update(numbers, keys, events) {
    this.#controls.update(keys.curves);
    if (this.#listed[0] !== keys || this.#listed[1] !== chosen("keys"))
      this.#list(keys, chosen("keys"));
    for (const chart of this.#charts.keys())
      if (!chart.root.isConnected) this.#charts.delete(chart);
    const visible = [...this.#charts].filter(([chart]) => isInSight(chart.root));
    const question = { runs: numbers, x: chosen("x") || "step", zoom: zoom() };
    const version = JSON.stringify([
      question,
      numbers.map((number) => runs[number].revision),
      events,
      innerWidth,
    ]);
    const stale = visible.filter(([, state]) => state[0] !== version);
    if (stale.length > 0) {
      const width = Math.max(100, ...stale.map(([chart]) => chart.width));
      const answers = await ask("curves", {
        ...question,
        names: stale.map(([chart]) => chart.name),
        width,
      });
      for (const [chart, state] of stale) {
        chart.drawing = drawingOf(chart.name, answers, question.x, events);
        state.splice(0, 2, version);
      }
    }
    const looks = { isLog: chosen("log") !== "", smoothing: Math.min(1, Number(chosen("smooth"))) };
    for (const [chart, state] of visible) {
      if (!chart.drawing || state[1] === JSON.stringify(looks)) continue;
      chart.draw({
        ...chart.drawing,
        ...looks,
        xRange: question.zoom ?? wholeRange(chart.drawing),
      });
      state[1] = JSON.stringify(looks);
      chart.pointAt(this.#cursor);
    }
  }

  /** @param {Keys} keys @param {string} filter */
  #list(keys, filter) {
    this.#listed = [keys, filter];
    const passes = filterOf(filter);
    const headlines = keys.headlines.filter(passes).slice(0, 12);
    const others = keys.curves.filter((name) => passes(name) && !headlines.includes(name));
    this.#names = new Map();
    for (const name of others) {
      const group = groupOf(name);
      if (!this.#names.get(group)?.push(name)) this.#names.set(group, [name]);
    }
    this.#headlines.show(headlines);
    this.#others.show([...this.#names.keys()]);
    for (const [name, group] of this.#groups) {
      if (!this.#names.has(name) || !this.#others.list.contains(group.root))
        this.#groups.delete(name);
      else this.#fill(name, group);
    }
    const why =
      keys.curves.length > 0
        ? "No curve passes the filter."
        : "There are no rows with numbers yet.";
    const text = headlines.length + others.length > 0 ? "" : why;
    show(this.#empty, text, () => (text ? [note(text)] : []));
  }

  /** @param {string} name */
  #group(name) {
    const group = new Paged("grid", 12, (key) => this.#chart(key));
    const root = html(
      "details",
      { open: "" },
      html("summary", {}, name, html("span", { class: "note" })),
      group.root,
    );
    this.#groups.set(name, group);
    this.#fill(name, group);
    return root;
  }

  /** @param {string} name @param {Paged} group */
  #fill(name, group) {
    const names = this.#names.get(name) ?? [];
    group.show(names);
    group.root.previousElementSibling?.lastElementChild?.replaceChildren(numberText(names.length));
  }

  /** @param {string} name */
  #chart(name) {
    const chart = new Chart(name, {
      point: (x) => {
        this.#cursor = x;
        for (const other of this.#charts.keys()) if (isInSight(other.root)) other.pointAt(x);
      },
      zoom: (range) =>
        choose({ zoom: range ? range.map((end) => Number(end.toPrecision(12))).join("_") : "" }),
    });
    this.#charts.set(chart, []);
    return chart.root;
  }
}

/** A rank may have failed at a step beyond the last row. @param {Drawing} drawing @returns {Range2} */
function wholeRange(drawing) {
  const [low, high] = rangeOf(drawing.lines, "x", () => true);
  const findings = (drawing.marks ?? []).filter((mark) => mark.kind === "finding" && mark.x > high);
  return [low, Math.max(high, ...findings.map((mark) => mark.x))];
}
