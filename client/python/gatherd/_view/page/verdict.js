// The answer: is the job well, and if not, who, why, and what to do.
import { html } from "page/dom.js";
import { counted, durationText, numberText, percent, ranksText } from "page/numbers.js";

/** A word, and the class of its colour. @param {Summary} run */
export function stateOf(run) {
  if (run.healthy === null) return ["reading", "quiet"];
  if (!run.healthy)
    return [
      run.outcome === "running"
        ? "in trouble"
        : run.outcome === "completed"
          ? "completed, with faults"
          : (run.outcome ?? "unknown"),
      run.outcome ? "bad" : "quiet",
    ];
  return [
    run.outcome ?? "not begun",
    run.outcome === "running" ? "live" : run.outcome === "completed" ? "good" : "quiet",
  ];
}

/** @param {Summary} run */
export function badge(run) {
  const [word, look] = stateOf(run);
  return html(
    "span",
    { class: `badge ${look}` },
    run.read === null ? word : `reading ${percent(run.read)}`,
  );
}

/** @param {string} text */
const sentence = (text) =>
  text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");

/** @param {Summary} run */
export function heading(run) {
  const facts = [
    run.step !== null && `step ${numberText(run.step)}`,
    run.ranks > 0 && counted(run.ranks, "rank"),
    run.attempts > 1 && counted(run.attempts, "attempt"),
    run.seconds !== null && durationText(run.seconds),
    run.goodput !== null && `${percent(run.goodput)} goodput`,
  ];
  return [
    html("h1", {}, run.name),
    badge(run),
    html("span", { class: "note" }, facts.filter(Boolean).join(" · ")),
  ];
}

/** @param {Summary} run @param {Story} story */
export function diagnosis(run, { findings, remarks }) {
  const cause = findings.find((finding) => finding.text === run.cause);
  const others = [
    ...findings.filter((finding) => finding !== cause).map((finding) => finding.text),
    ...remarks,
  ];
  const lines = others
    .filter((text) => text !== run.cause)
    .map((text) => html("p", { class: "remark" }, sentence(text)));
  const rest = lines.splice(3);
  return [
    run.cause && html("p", { class: "cause" }, sentence(run.cause)),
    cause && html("p", { class: "advice" }, html("b", {}, "What to do: "), cause.advice),
    ...lines,
    rest.length > 0 && html("details", {}, html("summary", {}, `${rest.length} more`), ...rest),
  ];
}

/** Those of the ranks at fault come first, and are open. @param {Story} story */
export function stacks(story) {
  const blamed = new Set(story.findings.find((finding) => finding.fault)?.ranks);
  /** @param {Story["stacks"][0]} one */
  const isBlamed = (one) => Number(one.ranks.some((rank) => blamed.has(rank)));
  const sorted = [...story.stacks].sort((a, b) => isBlamed(b) - isBlamed(a));
  return sorted.slice(0, 20).map((one, index) => {
    const open = index === 0 && isBlamed(one) && one.stack ? "" : null;
    const summary = html(
      "summary",
      {},
      `${one.stack ? "Stack" : "No stack"} of ${ranksText(one.ranks)}`,
    );
    return html(
      "details",
      { class: "stack", open },
      summary,
      html("pre", {}, one.stack ?? one.problem),
    );
  });
}
