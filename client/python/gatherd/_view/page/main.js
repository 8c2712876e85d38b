import { html, note, one, showTip } from "page/dom.js";
import { runPage } from "page/run_page.js";
import { isLive, poll, runs, Unanswered } from "page/source.js";
import { sweepPage } from "page/sweep_page.js";
import { chosen, linkWith } from "page/view.js";

const POLL_MS = 500;

/** @type {[number | undefined, Page] | undefined} */
let shown;
let [isBusy, isStale] = [false, false];

/** @returns {Page} */
const emptyPage = () => ({
  root: html("section", {}, note("There is no run here yet. Each one will appear as it begins.")),
  update: async () => {},
});

async function showPage() {
  const named = runs.findIndex((run) => run.name === chosen("run"));
  // -1 stands for all runs.
  const number = runs.length === 0 ? undefined : runs.length === 1 ? 0 : named;
  if (!shown || shown[0] !== number) {
    shown = [
      number,
      number === undefined ? emptyPage() : number < 0 ? sweepPage() : runPage(number),
    ];
    one("main").replaceChildren(shown[1].root);
    scrollTo(0, 0);
    showTip(null);
  }
  const name = runs[number ?? -1]?.name;
  document.title = name ? `${name} · gatherd` : "gatherd";
  one("#home").setAttribute("href", linkWith({ run: "", zoom: "" }));
  one("#place").replaceChildren(
    name && runs.length > 1
      ? html("a", { href: linkWith({ run: "", zoom: "" }) }, `All ${runs.length} runs`)
      : "",
  );
  await shown[1].update();
}

/** @param {() => Promise<void>} work */
async function telling(work) {
  const link = one("#link");
  try {
    await work();
    [link.textContent, link.className] = [isLive ? "" : "a report", ""];
    return true;
  } catch (error) {
    if (!(error instanceof Unanswered)) throw error;
    [link.textContent, link.className] = [error.message, "lost"];
    return false;
  }
}

/** One update runs at a time, and whatever happens meanwhile causes one more. */
async function update() {
  isStale = true;
  if (isBusy) return;
  isBusy = true;
  try {
    while (isStale) {
      isStale = false;
      await telling(showPage);
    }
  } finally {
    isBusy = false;
  }
}

async function follow() {
  const isAnswered = document.hidden && shown ? false : await telling(poll);
  if (isLive) setTimeout(follow, POLL_MS);
  if (isAnswered) await update();
}

for (const event of ["hashchange", "resize", "sight"]) addEventListener(event, update);
follow();
