import { Curves } from "page/curves.js";
import { html, note, show, table } from "page/dom.js";
import { heatmapChooser } from "page/heatmap.js";
import { attempts, lifelines, time } from "page/history.js";
import { samples } from "page/samples.js";
import { loadInSight } from "page/sight.js";
import { ask, keysOf, runs } from "page/source.js";
import { diagnosis, heading, stacks, stateOf } from "page/verdict.js";

/** The figures of the machines come about this often. */
const MACHINES_MS = 5000;

/** @param {number} number @returns {Page} */
export function runPage(number) {
  const [top, why, where, lives] = ["heading", "diagnosis", "stacks", ""].map((look) =>
    html("div", { class: look }),
  );
  const [ofAttempts, ofTime, ofConfig] = ["attempts", "time", "config"].map((id) =>
    html("section", { id, hidden: "" }),
  );
  const verdict = html("section", { id: "verdict" }, top, why, where);
  const [curves, arrays, texts] = [
    new Curves(),
    samples(number, "arrays"),
    samples(number, "texts"),
  ];
  const [layers, machines] = [heatmapChooser("layers"), heatmapChooser("map")];
  const explanation = note(
    "A cell has the largest magnitude of its steps, on a log scale. It is red if one is not finite.",
  );
  const ofLayers = html(
    "section",
    { id: "layers", hidden: "" },
    html("h2", {}, "Layers"),
    explanation,
    layers.root,
  );
  const ofRanks = html(
    "section",
    { id: "ranks", hidden: "" },
    html("h2", {}, "Ranks and hosts"),
    lives,
    machines.root,
  );
  const parts = [
    verdict,
    ofAttempts,
    curves.root,
    arrays.root,
    texts.root,
    ofLayers,
    ofTime,
    ofRanks,
    ofConfig,
  ];
  const question = { runs: [number] };
  /** @type {{run: Summary, story: Story, keys: Keys, at: number} | undefined} */
  let known;
  /** @type {Answers["machines"]} */
  let maps = {};

  async function update() {
    const run = runs[number];
    const tick = run.outcome === "running" ? Math.floor(Date.now() / MACHINES_MS) : 0;
    if (known?.run !== run || known.at !== tick) {
      const oldKeys = known?.run.columns === run.columns ? known.keys : null;
      const [stories, keys] = await Promise.all([
        ask("story", question),
        oldKeys ?? keysOf([number]),
      ]);
      known = { run, story: stories[number], keys, at: tick };
    }
    const { story, keys } = known;
    verdict.className = stateOf(run)[1];
    show(top, run, () => heading(run));
    show(why, [run.cause, story.findings, story.remarks], () => diagnosis(run, story));
    show(where, [story.stacks, story.findings.map((finding) => finding.ranks)], () =>
      stacks(story),
    );
    show(ofAttempts, story.attempts, () => attempts(story.attempts));
    show(ofTime, story.account, () => time(story.account));
    show(lives, story.lifelines, () => lifelines(story.lifelines));
    const settings = Object.entries(run.config).map(([name, value]) => [
      name,
      html("div", { class: "prose" }, value),
    ]);
    show(ofConfig, run.config, () =>
      settings.length > 0 ? [html("h2", {}, "Config"), table([], settings)] : [],
    );
    ofLayers.hidden = keys.layers.length === 0;
    ofRanks.hidden = run.attempts === 0;
    const name = layers.offer(keys.layers);
    await Promise.all([
      curves.update([number], keys, story.events),
      arrays.update(keys),
      texts.update(keys),
      loadInSight(ofLayers, [name, tick || run.revision], async () =>
        layers.draw((await ask("layers", { ...question, name }))[number]),
      ),
      loadInSight(ofRanks, tick || run.revision, async () => {
        maps = (await ask("machines", question))[number];
      }),
    ]);
    machines.draw(maps[machines.offer(Object.keys(maps))]);
  }
  return { root: html("div", {}, ...parts), update };
}
