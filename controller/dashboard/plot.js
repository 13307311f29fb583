// One measure over the last minutes, as a line.

import { make, setText } from "./dom.js";
import { duration } from "./words.js";

/** The picture covers the shortest of these that holds all the samples. */
const SPANS_MS = [30_000, 60_000, 120_000, 300_000, 600_000];

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @returns {SVGElement}
 */
function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  return element;
}

export class Plot {
  /** @type {{at: number, value: number | undefined}[]} */
  #samples = [];
  #line = shape("path", { class: "line" });
  #reading = make("p", { class: "reading" }, "…");
  #top = make("small", { class: "quiet" }, "\u00a0");
  #start = make("span");
  #format;

  /** @param {(value: number) => string} format */
  constructor(format) {
    const picture = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" });
    picture.append(this.#line);
    const axis = make("small", { class: "quiet axis" }, this.#start, make("span", {}, "now"));
    this.element = make("div", { class: "plot" }, this.#reading, this.#top, picture, axis);
    this.#format = format;
  }

  /**
   * @param {number | undefined} value Without one, the line has a gap.
   * @param {number} capacity
   */
  add(value, capacity) {
    const now = Date.now();
    this.#samples = [...this.#samples.filter(({ at }) => now - at <= Math.max(...SPANS_MS)), { at: now, value }];
    const span = Math.min(...SPANS_MS.filter((it) => it >= now - this.#samples[0].at));
    const peak = Math.max(capacity / 100, ...this.#samples.map((it) => it.value ?? 0));
    const top = Math.max(peak, Math.min(capacity, 1.25 * peak)) || 1;
    const steps = this.#samples.map((sample, index) => {
      if (sample.value === undefined) return "";
      const point = `${100 - (100 * (now - sample.at)) / span} ${100 - (100 * sample.value) / top}`;
      return this.#samples[index - 1]?.value === undefined ? `M${point}h0` : `L${point}`;
    });
    this.#line.setAttribute("d", steps.join(""));
    setText(this.#start, `${duration(span / 1000)} ago`);
    setText(this.#top, this.#format(top));
    setText(this.#reading, value === undefined ? "No reading" : `${this.#format(value)} of ${this.#format(capacity)}`);
  }
}
