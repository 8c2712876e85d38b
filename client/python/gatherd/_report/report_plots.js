// Turns the data of run_view.py into Plotly's traces and layouts.
"use strict";

const colours = ["#2563b0", "#e07b1a", "#2c8a4b", "#8a4fbf", "#149aa3", "#b5537f", "#7a6a35", "#59616e"];
const red = "#c62f2f";
const colourOf = (index) => colours[index % colours.length];

// Plotly reads a little HTML in its labels.
const inert = (text) => String(text).replace(/[&<>]/g, (letter) => `&#${letter.charCodeAt(0)};`);
const wrapped = (text) => (text.match(/\S.{0,70}(?=\s|$)|\S{1,70}/g) || []).map(inert).join("<br>");

function baseLayout(xTitle) {
  return {
    margin: { l: 56, r: 12, t: 28, b: 38 },
    font: { family: "system-ui, sans-serif", size: 12 },
    xaxis: { title: { text: xTitle, standoff: 4 }, gridcolor: "#eceff4", zeroline: false },
    yaxis: { gridcolor: "#eceff4", zeroline: false, automargin: true, exponentformat: "e" },
    showlegend: false,
    hoverlabel: { namelength: -1 },
  };
}

function extremeTraces(curve, colour) {
  if (!curve.min || !curve.max) return [];
  return [["min", "least"], ["max", "greatest"]].map(([side, word]) => ({
    x: curve[side].x,
    y: curve[side].y,
    text: curve[side].ranks.map((rank) => `${word}: ${rank < 0 ? "a guest" : `rank ${rank}`}`),
    hoverinfo: "x+y+text",
    mode: "lines",
    line: { color: `${colour}55`, width: 0.5 },
    fill: side === "max" ? "tonexty" : "none",
    fillcolor: `${colour}26`,
    showlegend: false,
  }));
}

// Crosses on the axis stand for values that are not finite.
function addGaps(curve, layout) {
  const steps = curve.x.filter((_, index) => curve.y[index] === null);
  if (steps.length === 0) return [];
  layout.yaxis2 = { overlaying: "y", visible: false, range: [0, 1], fixedrange: true };
  return [{
    x: steps,
    y: steps.map(() => 0.03),
    yaxis: "y2",
    mode: "markers",
    marker: { symbol: "x", color: red, size: 6 },
    text: "not finite",
    hoverinfo: "x+text",
    showlegend: false,
  }];
}

function addEvents(events, colour, withLabels, layout) {
  for (const event of events) {
    const color = event.kind === "finding" ? red : colour;
    const dash = { finding: "solid", attempt: "dash", rewind: "dot" }[event.kind];
    const x = event.step;
    layout.shapes.push({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color, dash, width: 1 } });
    if (!withLabels) continue;
    layout.annotations.push({
      x,
      yref: "paper",
      y: 1.06 - 0.07 * (layout.annotations.length % 4),
      xanchor: "right",
      yanchor: "top",
      showarrow: false,
      bgcolor: "#ffffffcc",
      font: { color },
      text: inert(event.text),
      hovertext: wrapped(event.detail || `${event.text} at step ${x}`),
    });
  }
}

// `entries` has the run, its index and its curve, for each run that has the key.
function curvePlot(entries, { isHeadline, hasLegend, isLog }) {
  const layout = { ...baseLayout("step"), shapes: [], annotations: [], showlegend: hasLegend };
  layout.legend = { orientation: "h", y: -0.22 };
  layout.yaxis.type = isLog ? "log" : "linear";
  const traces = entries.flatMap(({ run, index, item: curve }) => {
    const color = colourOf(index);
    const events = run.events.filter((event) => event.prefix === curve.prefix);
    addEvents(events, color, isHeadline, layout);
    // Earlier laps are fainter.
    const laps = [...curve.earlierLaps, curve];
    const lines = laps.map(({ lap, x, y }, position) => ({
      x,
      y,
      name: laps.length > 1 ? `${hasLegend ? `${inert(run.name)}, ` : ""}lap ${lap}` : inert(run.name),
      mode: x.length < 30 ? "lines+markers" : "lines",
      line: { color, width: 1.5 },
      opacity: position + 1 === laps.length ? 1 : 0.2 + (0.5 * position) / laps.length,
      showlegend: position + 1 === laps.length,
      hoverinfo: hasLegend || laps.length > 1 ? "x+y+name" : "x+y",
    }));
    return [...(run.ranks > 1 ? extremeTraces(curve, color) : []), ...lines, ...laps.flatMap((lap) => addGaps(lap, layout))];
  });
  return [traces, layout];
}

// Earlier steps are fainter.
function arrayPlot(entries) {
  const traces = entries.flatMap(({ run, index, item: { snapshots } }) =>
    snapshots.map(({ step, x, y }, position) => ({
      x,
      y: x.length > y.length ? [...y, y.at(-1)] : y,
      name: `${inert(run.name)}, step ${step}`,
      mode: x.length > 1 ? "lines" : "markers",
      line: { color: colourOf(index), shape: x.length > y.length ? "hv" : "hvh", width: 1.5 },
      opacity: position + 1 === snapshots.length ? 1 : 0.12 + (0.4 * position) / snapshots.length,
    })));
  const [first] = entries[0].item.snapshots;
  return [traces, baseLayout(first.x.length > first.y.length ? "value" : "index")];
}

function layerPlot(map) {
  const layout = baseLayout("step");
  layout.height = Math.min(900, 140 + 16 * map.y.length);
  Object.assign(layout.yaxis, { type: "category", autorange: "reversed" });
  const trace = {
    type: "heatmap",
    x: map.x,
    y: map.y.map(inert),
    z: map.z.map((row) => row.map((size) => (size > 0 ? Math.log10(size) : null))),
    text: map.z,
    hoverinfo: "x+y+text",
    colorscale: "Viridis",
    colorbar: { title: { text: "log10" }, thickness: 12 },
  };
  return [[trace], layout];
}

function rankLayout(rows) {
  const layout = baseLayout("seconds since the run began");
  layout.height = Math.min(600, 130 + 16 * rows);
  Object.assign(layout.yaxis, { title: { text: "rank" }, type: "category", autorange: "reversed" });
  return layout;
}

function rankPlot(map) {
  const colorscale = [[0, "#f4f6f9"], [1, "#17427a"]];
  const trace = { type: "heatmap", x: map.x, y: map.y, z: map.z, hoverinfo: "x+y+z", colorscale, colorbar: { thickness: 12 } };
  return [[trace], rankLayout(map.y.length)];
}

function lifelinePlot(lines) {
  const ranks = [...new Set(lines.map((line) => line.rank))].sort((a, b) => a - b);
  const layout = { ...rankLayout(ranks.length), showlegend: true };
  layout.yaxis.categoryarray = ranks;
  const kinds = [["sound", "no failure", "#8fa3bd"], ["failed", "failed", "#e8a54b"], ["blamed", "the cause", red]];
  const traces = kinds.map(([kind, name, color]) => {
    const own = lines.filter((line) => line.kind === kind);
    return {
      x: own.flatMap((line) => [line.from, line.to, null]),
      y: own.flatMap((line) => [line.rank, line.rank, null]),
      text: own.flatMap((line) => Array(3).fill(wrapped(line.text))),
      name,
      hoverinfo: "text",
      mode: "lines+markers",
      line: { color, width: 5 },
    };
  });
  return [traces, layout];
}
