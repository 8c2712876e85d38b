// Builds the page. Users' text only ever becomes a text node, or goes through `inert`.
"use strict";

const runs = JSON.parse(document.getElementById("runs").textContent);
const hasLegend = runs.length > 1;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const note = (text) => element("p", { className: "note" }, text);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

// A plot is drawn when it comes into view, as thousands would take minutes.
const undrawn = new WeakMap();
const observer = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) {
    if (!isIntersecting) continue;
    observer.unobserve(target);
    const [traces, layout] = undrawn.get(target)();
    if (layout.height) target.style.height = `${layout.height}px`;
    const modeBarButtons = [["zoom2d", "pan2d", "resetScale2d", "toImage"]];
    Plotly.newPlot(target, traces, layout, { responsive: true, displaylogo: false, modeBarButtons });
  }
}, { rootMargin: "100px" });

function figure(caption, makePlot) {
  const plot = element("div", { className: "plot" });
  undrawn.set(plot, makePlot);
  observer.observe(plot);
  return element("figure", {}, element("figcaption", {}, caption), plot);
}

function replaceFigures(parent, figures) {
  for (const plot of parent.querySelectorAll(".plot")) {
    observer.unobserve(plot);
    Plotly.purge(plot);
  }
  parent.replaceChildren(...figures);
}

function addSection(id, title, ...children) {
  document.querySelector("nav").append(element("a", { href: `#${id}` }, title));
  document.querySelector("main").append(element("section", { id }, element("h2", {}, title), ...children));
}

// Pairs of a name, and the runs' items of that name.
function byName(field) {
  const named = new Map();
  runs.forEach((run, index) => {
    for (const item of run[field]) {
      if (!named.has(item.name)) named.set(item.name, []);
      named.get(item.name).push({ run, index, item });
    }
  });
  return [...named];
}

function verdict(run) {
  const facts = [run.outcome ?? "not begun", counted(run.ranks, "rank"), counted(run.attempts, "attempt")];
  const title = element("h1", {}, `${run.name} is ${run.healthy ? "healthy" : "unhealthy"} `,
    element("span", { className: "note" }, facts.join(" · ")));
  const [cause, ...others] = run.diagnosis;
  const lines = [...others, ...run.earlier].map((text) => element("p", {}, text));
  const shown = hasLegend ? 0 : 3;
  const more = lines.length <= shown ? [] :
    [element("details", {}, element("summary", {}, `${lines.length - shown} more`), ...lines.slice(shown))];
  return element("div", { className: run.healthy ? "verdict" : "verdict unhealthy" },
    title, element("p", { className: "cause" }, cause ?? ""), ...lines.slice(0, shown), ...more);
}

// The filter's words must all be in a name, and "*" stands for anything.
function filtered(named, makeFigure) {
  const pageSize = 24;
  const input = element("input", { type: "search", placeholder: "Filter, such as: grad layers.1*norm" });
  const count = element("span", { className: "note" });
  const grid = element("div", { className: "grid" });
  const more = element("button", {}, "Show more");
  let matching = [];
  const showMore = () => {
    const shown = grid.children.length;
    grid.append(...matching.slice(shown, shown + pageSize).map(makeFigure));
    more.hidden = grid.children.length === matching.length;
    count.textContent = `${matching.length} of ${counted(named.length, "key")}`;
  };
  const hasInOrder = (name, pieces) => {
    let from = 0;
    return pieces.every((piece) => (from = name.indexOf(piece, from)) >= 0 && (from += piece.length) >= 0);
  };
  const update = () => {
    const words = input.value.toLowerCase().split(/\s+/).map((word) => word.split("*"));
    matching = named.filter(([name]) => words.every((pieces) => hasInOrder(name.toLowerCase(), pieces)));
    replaceFigures(grid, []);
    showMore();
  };
  input.addEventListener("input", update);
  more.addEventListener("click", showMore);
  update();
  return [input, count, grid, more];
}

function chooser(field, makePlot) {
  const maps = runs.flatMap((run) => run[field].map((map) => ({ map, label: hasLegend ? `${run.name}: ${map.name}` : map.name })));
  if (maps.length === 0) return [];
  const select = element("select", {}, ...maps.map(({ label }) => element("option", {}, label)));
  const place = element("div");
  const update = () => replaceFigures(place, [figure("", () => makePlot(maps[select.selectedIndex].map))]);
  select.addEventListener("change", update);
  update();
  return [select, place];
}

function texts([name, entries]) {
  const blocks = entries.flatMap(({ run, item }) => item.entries.map(([step, text]) =>
    [note(`${hasLegend ? `${run.name}, ` : ""}step ${step}`), element("pre", {}, text)]));
  const older = blocks.length < 2 ? [] :
    [element("details", {}, element("summary", {}, `${blocks.length - 1} more`), ...blocks.slice(1).flat())];
  return element("figure", {}, element("figcaption", {}, name), ...(blocks[0] ?? []), ...older);
}

function configTable() {
  const configs = runs.map((run) => new Map(Object.entries(run.config)));
  const rows = [...new Set(configs.flatMap((config) => [...config.keys()]))].map((key) => {
    const values = configs.map((config) => config.get(key));
    const className = new Set(values).size > 1 ? "differs" : "";
    return element("tr", { className }, ...[key, ...values].map((text) => element("td", {}, text ?? "")));
  });
  if (rows.length === 0) return null;
  const table = element("table", {}, element("tr", {}, ...["", ...runs.map((run) => run.name)].map((text) => element("th", {}, text))));
  for (const className of ["differs", ""]) {
    for (const row of rows) if (row.className === className) table.append(row);
  }
  return table;
}

function build() {
  document.title = `${runs.map((run) => run.name).join(", ")} – gatherd`;
  document.getElementById("verdicts").append(...runs.map(verdict));

  const curves = byName("curves");
  let headlines = curves.filter(([, entries]) => entries.some(({ item }) => item.headline)).slice(0, 12);
  if (headlines.length === 0) headlines = curves.slice(0, 2);
  headlines.sort(([a], [b]) => b.includes("loss") - a.includes("loss"));
  const logScale = element("input", { type: "checkbox" });
  const curveFigure = (isHeadline) => ([name, entries]) =>
    figure(name, () => curvePlot(entries, { isHeadline, hasLegend, isLog: logScale.checked }));
  const showHeadlines = () => replaceFigures(document.getElementById("headlines"), headlines.map(curveFigure(true)));
  logScale.addEventListener("input", showHeadlines);
  showHeadlines();
  if (curves.length === 0) document.querySelector("main").append(note("There are no rows with numbers yet."));

  const others = curves.filter((curve) => !headlines.includes(curve));
  const logLabel = element("label", { style: "float: right" }, logScale, "log scale");
  if (others.length > 0) {
    const parts = filtered(others, curveFigure(false));
    logScale.addEventListener("input", () => parts[0].dispatchEvent(new Event("input")));
    addSection("keys", "Other keys", ...parts);
  }
  const arrays = byName("arrays");
  if (arrays.length > 0) {
    addSection("arrays", "Histograms and arrays", note("Earlier steps are fainter."),
      ...filtered(arrays, ([name, entries]) => figure(name, () => arrayPlot(entries))));
  }
  if (runs.some((run) => run.texts.length > 0)) addSection("texts", "Texts", ...filtered(byName("texts"), texts));
  if (runs.some((run) => run.layers.length > 0)) {
    addSection("layers", "Layers", note("A cell has the largest magnitude of its steps. It is blank for a NaN, an infinity or zero."),
      ...chooser("layers", layerPlot));
  }
  const lifelines = runs.filter((run) => run.lifelines.length > 0).map((run) =>
    figure(`${run.name}: each rank, from its attempt's start to its last call`, () => lifelinePlot(run.lifelines)));
  if (lifelines.length > 0) addSection("ranks", "Ranks", ...lifelines, ...chooser("rankMaps", rankPlot));
  const config = configTable();
  if (config) addSection("config", "Config", config);
  document.querySelector("nav").append(logLabel);
}

build();
