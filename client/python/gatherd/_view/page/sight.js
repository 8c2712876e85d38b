// Work on a part of the page is done only while that is in sight.

/** @type {Set<Element>} */
const inSight = new Set();
const observer = new IntersectionObserver(
  (changes) => {
    for (const { target, isIntersecting } of changes) {
      if (isIntersecting) inSight.add(target);
      else inSight.delete(target);
      if (!target.isConnected && !isIntersecting) observer.unobserve(target);
    }
    if (changes.some((change) => change.isIntersecting)) dispatchEvent(new Event("sight"));
  },
  { rootMargin: "150px" },
);

/** Observing begins anew each time, as an element may have left the page and come back. @param {Element} element */
export function isInSight(element) {
  if (element.isConnected) observer.observe(element);
  return inSight.has(element);
}

/** @type {WeakMap<Element, string>} */
const loaded = new WeakMap();

/** @param {Element} element @param {unknown} version @param {() => Promise<void>} load */
export async function loadInSight(element, version, load) {
  const text = JSON.stringify(version);
  if (!isInSight(element) || loaded.get(element) === text) return;
  await load();
  loaded.set(element, text);
}
