import { button, html } from "page/dom.js";
import { numberText } from "page/numbers.js";

/** Shows the first few of many things, and more on request. */
export class Paged {
  /** @type {string[]} */ #names = [];
  /** @type {Map<string, HTMLElement>} */ #made = new Map();

  /** @param {string} look a class @param {number} size @param {(name: string) => HTMLElement} make */
  constructor(look, size, make) {
    this.size = size;
    this.make = make;
    this.list = html("div", { class: look });
    this.more = button("", () => {
      this.size += Math.max(size, 24);
      this.show(this.#names);
      dispatchEvent(new Event("sight"));
    });
    this.root = html("div", {}, this.list, this.more);
  }

  /** What was shown before stays as it is. @param {string[]} names */
  show(names) {
    this.#names = names;
    this.#made = new Map(
      names.slice(0, this.size).map((name) => [name, this.#made.get(name) ?? this.make(name)]),
    );
    const wanted = [...this.#made.values()];
    const { children } = this.list;
    if (wanted.length !== children.length || wanted.some((one, i) => one !== children[i]))
      this.list.replaceChildren(...wanted);
    this.more.hidden = names.length <= this.size;
    this.more.textContent = `Show more of ${numberText(names.length)}`;
  }
}
