// A table that is updated in place.

import { arrange, make, setText } from "./dom.js";

/** @typedef {string | {text: string, href?: string, tone?: string}} Cell */

export class LiveTable {
  /** @type {Map<string, HTMLTableRowElement>} */
  #rows = new Map();
  #body = make("tbody");
  #note = make("p", { class: "quiet" }, "Loading…");
  #table;
  #empty;

  /**
   * @param {string[]} headings One that starts with `?` is left out on a narrow screen.
   * @param {string} empty Stands in for a table without rows.
   */
  constructor(headings, empty) {
    this.classes = headings.map((heading) => (heading.startsWith("?") ? "wide" : ""));
    const cells = headings.map((heading, at) => make("th", { class: this.classes[at] }, heading.replace("?", "")));
    this.#table = make("table", { hidden: "" }, make("thead", {}, make("tr", {}, ...cells)), this.#body);
    this.#empty = empty;
    this.element = make("div", { class: "table" }, this.#table, this.#note);
  }

  /**
   * @param {[string, Cell[]][]} rows Each under a key of its own.
   * @param {string} [note]
   */
  show(rows, note = "") {
    this.#rows = new Map(rows.map(([key, cells]) => [key, this.#fill(this.#rows.get(key) ?? make("tr"), cells)]));
    arrange(this.#body, [...this.#rows.values()]);
    this.#table.hidden = rows.length === 0;
    setText(this.#note, rows.length === 0 ? this.#empty : note);
  }

  /**
   * @param {HTMLTableRowElement} row
   * @param {Cell[]} cells
   * @returns {HTMLTableRowElement}
   */
  #fill(row, cells) {
    cells.forEach((given, at) => {
      const { text, href, tone } = typeof given === "string" ? { text: given } : given;
      const cell = row.cells[at] ?? row.appendChild(make("td", { class: this.classes[at] }));
      if (cell.firstElementChild?.localName !== (href ? "a" : "span")) cell.replaceChildren(make(href ? "a" : "span"));
      const content = cell.children[0];
      if (href) content.setAttribute("href", href);
      content.className = tone ? `tone ${tone}` : "";
      setText(content, text);
    });
    return row;
  }
}
