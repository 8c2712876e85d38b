// The sections of histograms and arrays, and of texts.
import { Chart } from "page/chart.js";
import { html, note, show } from "page/dom.js";
import { numberText, unpacked } from "page/numbers.js";
import { Paged } from "page/paged.js";
import { loadInSight } from "page/sight.js";
import { ask, colourOf, runs } from "page/source.js";
import { chosen, filterOf } from "page/view.js";

/** @typedef {{root: HTMLElement, load: () => Promise<void>}} Card */

/** Earlier steps are fainter. @param {number} run @param {string} name @returns {Card} */
function arrayCard(run, name) {
  const chart = new Chart(name);
  async function load() {
    const samples = (await ask("array", { runs: [run], name }))[run];
    let xName = "index";
    const lines = samples.map((sample, position) => {
      let [x, y] = [Array.from(unpacked(sample.x)), Array.from(unpacked(sample.y))];
      if (x.length > y.length)
        [xName, x, y] = [
          "value",
          x.flatMap((edge) => [edge, edge]).slice(1, -1),
          y.flatMap((count) => [count, count]),
        ];
      const opacity =
        position + 1 === samples.length ? 1 : 0.12 + (0.4 * position) / samples.length;
      const step = xName === "index" ? x : [];
      return {
        label: `step ${numberText(sample.step)}`,
        colour: colourOf(0),
        opacity,
        isLast: false,
        run: -1,
        x,
        y,
        step,
      };
    });
    chart.draw({ lines, xName });
  }
  return { root: chart.root, load };
}

/** @param {number} run @param {string} name @returns {Card} */
function textCard(run, name) {
  const body = html("div");
  async function load() {
    const changes = (await ask("text", { runs: [run], name }))[run];
    const [newest, ...older] = changes.map(([step, text]) =>
      html("div", {}, note(`step ${numberText(step)}`), html("pre", {}, text)),
    );
    show(body, changes, () => [
      newest,
      older.length > 0 &&
        html("details", {}, html("summary", {}, `${older.length} earlier`), ...older),
    ]);
  }
  return {
    root: html("figure", {}, html("figcaption", {}, html("span", { title: name }, name)), body),
    load,
  };
}

/** @param {number} run @param {"arrays" | "texts"} sort */
export function samples(run, sort) {
  /** @type {Set<Card>} */
  const cards = new Set();
  const paged = new Paged("grid", 12, (name) => {
    const card = (sort === "arrays" ? arrayCard : textCard)(run, name);
    cards.add(card);
    return card.root;
  });
  const root = html(
    "section",
    { id: sort, hidden: "" },
    html("h2", {}, sort === "arrays" ? "Histograms and arrays" : "Texts"),
    paged.root,
  );
  /** @param {Keys} keys */
  async function update(keys) {
    const names = keys[sort].filter(filterOf(chosen("keys")));
    root.hidden = names.length === 0;
    paged.show(names);
    for (const card of cards) if (!card.root.isConnected) cards.delete(card);
    await Promise.all(
      [...cards].map((card) => loadInSight(card.root, [runs[run].revision, innerWidth], card.load)),
    );
  }
  return { root, update };
}
