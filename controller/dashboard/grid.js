// Devices as tiles, by site. It is one stop for the Tab key, and the arrow keys move within it.

import { arrange, make, place, setText } from "./dom.js";
import { counted } from "./words.js";

/**
 * @typedef {object} Member
 * @property {string} name
 * @property {string} site
 * @property {string} state
 * @property {number | null} offline Seconds.
 * @property {number | null} behind Seconds.
 * @property {number} pods
 */

/** @type {Record<string, string>} */
export const STATES = {
  online: "online",
  offline: "offline",
  behind: "behind",
  pressure: "short of memory or disk",
  cordoned: "cordoned",
  held: "updates wait",
  bundle: "reached by bundle",
  waiting: "not yet admitted",
};

/** Up to this many, there is room for their names. */
const NAMED = 60;

/**
 * @param {Member} member
 * @returns {boolean}
 */
function isCalm({ state }) {
  return !["offline", "behind", "pressure"].includes(state);
}

export class Grid {
  element = make("div", { class: "sites" });
  /** @type {Map<string, HTMLAnchorElement>} */
  #tiles = new Map();
  /** @type {Map<string, HTMLElement>} */
  #sites = new Map();
  /** @type {HTMLAnchorElement | undefined} */
  #stop;

  constructor() {
    this.element.addEventListener("keydown", (event) => this.#move(event));
    this.element.addEventListener("focusin", ({ target }) => target instanceof HTMLAnchorElement && this.#rest(target));
  }

  /** @param {Member[]} members Sorted by site. */
  show(members) {
    const isNamed = members.length <= NAMED;
    this.element.classList.toggle("named", isNamed);
    this.#tiles = new Map(members.map((member) => [member.name, this.#tile(member, isNamed)]));
    /** @type {Map<string, Member[]>} */
    const sites = new Map();
    members.forEach((member) => sites.get(member.site)?.push(member) ?? sites.set(member.site, [member]));
    // Among a thousand sites, the few with trouble would be far down the page.
    const ranked = [...sites].map(([name, ofSite]) => ({ name, ofSite, isWell: isNamed || ofSite.every(isCalm) }));
    ranked.sort((a, b) => Number(a.isWell) - Number(b.isWell));
    this.#sites = new Map(ranked.map(({ name, ofSite }) => [name, this.#site(name, ofSite)]));
    arrange(this.element, [...this.#sites.values()]);
    if (!this.element.contains(this.#stop ?? null)) this.#rest(this.#tiles.values().next().value);
  }

  /**
   * @param {Member} member
   * @param {boolean} isNamed
   * @returns {HTMLAnchorElement}
   */
  #tile({ name, state, pods }, isNamed) {
    const tile = this.#tiles.get(name) ?? make("a", { href: place("device", name), tabindex: "-1" });
    const detail = `${STATES[state]}, ${counted(pods, "pod")}`;
    if (tile.title !== `${name}: ${detail}` || tile.hasChildNodes() !== isNamed) {
      [tile.title, tile.className] = [`${name}: ${detail}`, `tile ${state}`];
      tile.replaceChildren(...(isNamed ? [make("b", {}, name), make("small", {}, detail)] : []));
    }
    return tile;
  }

  /**
   * @param {string} name
   * @param {Member[]} members
   * @returns {HTMLElement}
   */
  #site(name, members) {
    const site = this.#sites.get(name) ?? make("section", { class: "site" }, make("h2"), make("div"));
    setText(site.children[0], name || "Without a zone");
    site.classList.toggle("large", members.length > 40);
    arrange(site.children[1], members.flatMap((member) => this.#tiles.get(member.name) ?? []));
    return site;
  }

  /** @param {HTMLAnchorElement | undefined} tile */
  #rest(tile) {
    this.#stop?.setAttribute("tabindex", "-1");
    (this.#stop = tile)?.setAttribute("tabindex", "0");
  }

  /** @param {KeyboardEvent} event */
  #move(event) {
    const [tile, site] = [this.#stop, this.#stop?.closest(".site")];
    const [before, after] = [site?.previousElementSibling, site?.nextElementSibling];
    /** @type {Record<string, Element | null | undefined>} */
    const targets = {
      ArrowLeft: tile?.previousElementSibling ?? before?.querySelector("a:last-child"),
      ArrowRight: tile?.nextElementSibling ?? after?.querySelector("a"),
      ArrowUp: before?.querySelector("a"),
      ArrowDown: after?.querySelector("a"),
    };
    const target = targets[event.key];
    if (event.altKey || !(target instanceof HTMLElement)) return;
    event.preventDefault();
    target.focus();
  }
}
