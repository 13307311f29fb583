// A container's log, as it is written.

import { call, pathOf, pieces } from "./api.js";
import { arrange, button, make, setText } from "./dom.js";
import { whileVisible } from "./live.js";

const FIRST_LINES = "200";
/** Older text is dropped. */
const MAX_CHARACTERS = 200_000;
// eslint-disable-next-line no-control-regex -- a terminal's colours begin with ESC
const COLOURS = /\u001b\[[\d;]*m/g;

export class LogPanel {
  #source = make("select", { "aria-label": "Container" });
  #text = make("pre", { class: "log", tabindex: "0", role: "log", "aria-label": "Log", "aria-live": "off" });
  #note = make("span", { class: "quiet" });
  /** @type {Map<string, HTMLOptionElement>} */
  #options = new Map();
  #reading = new AbortController();
  /** Tells a pod from an earlier one of its name, and from itself before it ran. */
  #chosen = "";
  #view;

  /** @param {AbortSignal} view */
  constructor(view) {
    this.#view = view;
    this.#source.addEventListener("change", () => this.#read());
    const tools = make("div", { class: "tools" }, this.#source, button("Read again", () => this.#read()), this.#note);
    this.element = make("div", {}, tools, this.#text);
  }

  /** @param {Pod[]} pods The choice. It moves to another when its pod is gone. */
  offer(pods) {
    const options = pods.flatMap(({ metadata: { uid, name, namespace }, spec, status }) => {
      const containers = [...spec.containers, ...(spec.initContainers ?? [])];
      return containers.map((container) => {
        const value = `${pathOf("pods", namespace, name)}/log?container=${encodeURIComponent(container.name)}`;
        const label = containers.length > 1 ? `${name} / ${container.name}` : name;
        const option = this.#options.get(uid + value) ?? make("option", { value }, label);
        option.dataset.identity = `${uid} ${value} ${status.phase === "Pending"}`;
        return /** @type {const} */ ([uid + value, option]);
      });
    });
    this.#options = new Map(options);
    arrange(this.#source, [...this.#options.values()]);
    if (this.#identity() !== this.#chosen) this.#read();
  }

  #identity() {
    return this.#source.selectedOptions.item(0)?.dataset.identity ?? "";
  }

  #read() {
    this.#reading.abort();
    this.#reading = new AbortController();
    this.#chosen = this.#identity();
    if (!this.#chosen) return setText(this.#note, "There is no pod.");
    this.#text.replaceChildren();
    const url = `${this.#source.value}&follow=true&tailLines=${FIRST_LINES}`;
    /** @param {AbortSignal} signal */
    const task = async (signal) => {
      const response = await call(url, { signal });
      this.#text.replaceChildren();
      setText(this.#note, "Following");
      for await (const text of pieces(response)) this.#add(text);
      setText(this.#note, "The log has ended.");
    };
    whileVisible(AbortSignal.any([this.#view, this.#reading.signal]), task, (message) => setText(this.#note, message));
  }

  /** @param {string} text */
  #add(text) {
    const log = this.#text;
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 20;
    log.append(text.replace(COLOURS, ""));
    log.normalize();
    const all = log.firstChild;
    if (all instanceof Text && all.length > MAX_CHARACTERS) all.deleteData(0, all.length - MAX_CHARACTERS / 2);
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }
}
