// Users' text only ever becomes a text node or an attribute's value, through these.

/** @typedef {Record<string, string | number | null | undefined>} Attributes */
/** @typedef {Node | string | null | false | undefined} Child */

/**
 * @template {Element} T
 * @param {T} made @param {Attributes} attributes @param {Child[]} children
 */
function filled(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined) continue;
    // The page's policy refuses the attribute `style`, but not this.
    if (name === "style") /** @type {any} */ (made).style.cssText = value;
    else made.setAttribute(name, String(value));
  }
  for (const child of children) if (child) made.append(child);
  return made;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} selector */
export const one = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @param {string} text */
export const note = (text) => html("p", { class: "note" }, text);

/** @param {string} colour */
export const swatch = (colour) => html("i", { class: "swatch", style: `background:${colour}` });

/** @param {string} label @param {() => void} act */
export function button(label, act) {
  const made = html("button", { type: "button" }, label);
  made.addEventListener("click", act);
  return made;
}

/** @param {Child[]} head @param {Child[][]} rows */
export function table(head, rows) {
  /** @param {"td" | "th"} tag @param {Child[]} cells */
  const row = (tag, cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, cell)));
  const top = head.length > 0 && html("thead", {}, row("th", head));
  const body = html("tbody", {}, ...rows.map((cells) => row("td", cells)));
  return html("div", { class: "scroller" }, html("table", {}, top, body));
}

/** @type {WeakMap<Element, string>} */
const shown = new WeakMap();

/**
 * Draws anew only if the data differs, so that a selection or an open part outlasts a poll.
 * @param {HTMLElement} parent @param {unknown} data @param {() => Child[]} draw
 */
export function show(parent, data, draw) {
  const text = JSON.stringify(data);
  if (shown.get(parent) === text) return;
  shown.set(parent, text);
  parent.replaceChildren();
  filled(parent, {}, draw());
  parent.hidden = parent.childNodes.length === 0;
}

/** @param {PointerEvent | null} event @param {Child[]} lines */
export function showTip(event, ...lines) {
  const tip = one("#tip");
  tip.hidden = !event;
  if (!event) return;
  tip.replaceChildren(...lines.filter(Boolean).map((line) => html("div", {}, line)));
  const { clientWidth, clientHeight } = document.documentElement;
  const [right, below] = [event.clientX + 16, event.clientY + 16];
  const left = right + tip.offsetWidth < clientWidth ? right : right - 32 - tip.offsetWidth;
  const top = below + tip.offsetHeight < clientHeight ? below : below - 32 - tip.offsetHeight;
  tip.style.transform = `translate(${Math.max(4, left)}px, ${Math.max(4, top)}px)`;
}
