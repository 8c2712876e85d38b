// What the reader has chosen. It lives in the URL, so that it can be bookmarked.

/** @typedef {"run" | "x" | "log" | "smooth" | "zoom" | "keys" | "sort" | "runs" | "flipped" | "layers" | "map"} Choice */

const choices = () => new URLSearchParams(location.hash.slice(1));

/** @param {Choice} name */
export const chosen = (name) => choices().get(name) ?? "";

/** An empty value is the default. @param {Partial<Record<Choice, string>>} changes */
export function linkWith(changes) {
  const all = choices();
  for (const [name, value] of Object.entries(changes)) {
    if (value) all.set(name, value);
    else all.delete(name);
  }
  return `#${all}`;
}

/** @param {Partial<Record<Choice, string>>} changes */
export function choose(changes) {
  location.replace(linkWith(changes));
}

/** @returns {Range2 | null} */
export function zoom() {
  const [low, high] = chosen("zoom").split("_").map(Number);
  return low < high && Number.isFinite(high - low) ? [low, high] : null;
}

/** All of its words must be in a name, and "*" stands for anything. @param {string} text */
export function filterOf(text) {
  const words = text
    .toLowerCase()
    .split(/\s+/)
    .map((word) => word.split("*"));
  return (/** @type {string} */ name) => {
    const lower = name.toLowerCase();
    return words.every((pieces) => {
      let from = 0;
      return pieces.every((piece) => {
        const at = lower.indexOf(piece, from);
        from = at + piece.length;
        return at >= 0;
      });
    });
  };
}
