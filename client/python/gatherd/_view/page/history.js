// A run's attempts, its account of time, and its ranks' lives.
import { html, note, swatch, table } from "page/dom.js";
import { counted, durationText, numberText, percent } from "page/numbers.js";

const KINDS = [
  "training",
  "data",
  "checkpoint",
  "evaluation",
  "redone",
  "waiting",
  "compile",
  "startup",
];

/** @param {string} kind */
function colourOfKind(kind) {
  if (KINDS.includes(kind)) return `var(--colour-${KINDS.indexOf(kind)})`;
  return kind === "hung" ? "var(--bad)" : "var(--faint)";
}

/** @param {string} look @param {number} from @param {number} to @param {number} end @param {string} title */
function stretch(look, from, to, end, title) {
  return html("i", {
    class: look,
    title,
    style: `left:${(100 * from) / end}%;width:${(100 * (to - from)) / end}%`,
  });
}

/** One attempt has nothing to add to the verdict, unless it has lost work. @param {Attempt[]} all */
export function attempts(all) {
  if (all.length < 2 && !all[0]?.lostSteps) return [];
  const end = Math.max(1e-3, ...all.map((one) => one.to));
  const rows = all.map((one) => {
    const lost =
      one.lostSteps > 0
        ? `${counted(one.lostSteps, "step")}, ${durationText(one.lostSeconds)}`
        : "none";
    const look = one.outcome === "failed" ? "blamed" : "sound";
    const title = `From ${durationText(one.from)} to ${durationText(one.to)}`;
    return [
      String(one.attempt),
      html("div", { class: "track" }, stretch(look, one.from, one.to, end, title)),
      durationText(one.to - one.from),
      one.steps?.map((step) => numberText(step)).join(" to ") ?? "none",
      lost,
      html("div", { class: "prose" }, one.findings.join("\n") || one.outcome),
    ];
  });
  return [
    html("h2", {}, "Attempts"),
    table(["", "When", "Length", "Steps", "Work lost", "How it ended"], rows),
  ];
}

/** @param {Account | null} account */
export function time(account) {
  if (!account || account.seconds <= 0) return [];
  const kinds = Object.entries(account.spent)
    .filter(([, seconds]) => seconds >= 0.05)
    .sort((a, b) => b[1] - a[1]);
  const shares = kinds.map(([kind, seconds]) =>
    html("i", { title: kind, style: `flex:${seconds};background:${colourOfKind(kind)}` }),
  );
  const rows = kinds.map(([kind, seconds]) => {
    const place = account.places.find((one) => one.kind === kind);
    const where = place
      ? `${place.function} at ${place.file}:${place.line}, most on rank ${place.slowest_rank}`
      : "";
    return [
      html("span", {}, swatch(colourOfKind(kind)), kind),
      durationText(seconds),
      percent(seconds / account.seconds),
      where,
    ];
  });
  const total = note(
    `${percent(account.goodput)} of ${durationText(account.seconds)} went to training.`,
  );
  return [
    html("h2", {}, "Time"),
    total,
    html("div", { class: "shares" }, ...shares),
    table([], rows),
  ];
}

/** @param {Lifeline[]} all */
export function lifelines(all) {
  if (all.length === 0) return [];
  const end = Math.max(1e-3, ...all.map((line) => line.to));
  const ranks = [...new Set(all.map((line) => line.rank))].sort((a, b) => a - b);
  const rows = ranks.flatMap((rank) => {
    const own = all
      .filter((line) => line.rank === rank)
      .map((line) => stretch(line.kind, line.from, line.to, end, line.text));
    return [html("span", {}, `rank ${rank}`), html("div", { class: "track" }, ...own)];
  });
  const legend = [
    ["sound", "no failure"],
    ["failed", "failed"],
    ["blamed", "the cause"],
  ].map(([look, word]) => html("span", {}, html("i", { class: `swatch ${look}` }), word));
  const caption = html(
    "p",
    { class: "note legend" },
    html("span", {}, `Each rank until its last call, over ${durationText(end)}`),
    ...legend,
  );
  return [caption, html("div", { class: "lifelines" }, ...rows)];
}
