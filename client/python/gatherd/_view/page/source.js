// Where the answers come from: the server, or a report's own file.
import { one } from "page/dom.js";

/** @type {{runs: FrozenRun[]} | null} */
const frozen = JSON.parse(one("#frozen").textContent ?? "null");
const token = new URLSearchParams(location.search).get("token") ?? "";
let version = 0;

export const isLive = frozen === null;

/** By their numbers. @type {Summary[]} */
export const runs = frozen?.runs.map((run) => run.summary) ?? [];

export class Unanswered extends Error {}

/** @param {string} kind @param {object} question */
async function fetched(kind, question) {
  const query = new URLSearchParams({ token, query: JSON.stringify(question) });
  const gone = () =>
    Promise.reject(new Unanswered("The server does not answer. This is the last that it sent."));
  const response = await fetch(`api/${kind}?${query}`).catch(gone);
  if (!response.ok) throw new Unanswered(await response.text());
  return response.json().catch(gone);
}

/** Renews `runs`. */
export async function poll() {
  if (frozen) return;
  const news = await fetched("runs", { since: version });
  version = news.version;
  Object.assign(runs, news.changed);
}

/** @param {number[]} numbers @returns {Promise<Keys>} */
export async function keysOf(numbers) {
  /** @type {Keys} */
  const keys = { headlines: [], curves: [], arrays: [], texts: [], layers: [] };
  if (!frozen) return { ...keys, ...(await fetched("keys", { runs: numbers })) };
  for (const sort of /** @type {(keyof Keys)[]} */ (Object.keys(keys))) {
    keys[sort] = [...new Set(numbers.flatMap((number) => frozen.runs[number].keys[sort]))];
  }
  return keys;
}

/**
 * A report answers with all its curves, however they were asked for.
 * @template {keyof Answers} Kind
 * @param {Kind} kind @param {Question} question
 * @returns {Promise<Record<number, Answers[Kind]>>}
 */
export async function ask(kind, question) {
  if (!frozen) return fetched(kind, question);
  /** @type {(all: any) => Answers[Kind]} */
  const chosen = (all) => (question.name === undefined ? all : all[question.name]);
  return Object.fromEntries(
    question.runs.map((number) => [number, chosen(frozen.runs[number][kind])]),
  );
}

/** The colours are apart for the colour-blind too. @param {number} run */
export const colourOf = (run) => `var(--colour-${run % 8})`;
