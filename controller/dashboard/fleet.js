// Every device at a glance, and those that need attention.

import { Refusal, read } from "./api.js";
import { button, card, make, place, setText } from "./dom.js";
import { Grid, STATES } from "./grid.js";
import { POLL_MS, every } from "./live.js";
import { LiveTable } from "./table.js";
import { counted, duration, inOrder } from "./words.js";

/** @typedef {import("./grid.js").Member} Member */

const LISTED = 6;
const LISTED_WHEN_CHOSEN = 500;

/** @type {Record<string, (member: Member) => boolean>} */
const FILTERS = {
  all: () => true,
  online: ({ state }) => state === "online",
  offline: ({ state }) => state === "offline",
  behind: ({ behind }) => behind !== null,
  other: ({ state }) => !["online", "offline", "behind"].includes(state),
};

/** They last while another view is shown. */
const choice = { search: "", filter: "all" };

/**
 * @param {"offline" | "behind"} trouble
 * @param {string} title
 * @param {string} empty
 */
function attention(trouble, title, empty) {
  const table = new LiveTable(["Device", "Site", "For"], empty);
  return {
    element: card(title, table.element),
    /**
     * @param {Member[]} members
     * @param {number} elapsed Seconds since they were read.
     */
    show(members, elapsed) {
      const all = members.filter(FILTERS[trouble]).sort((a, b) => (b[trouble] ?? 0) - (a[trouble] ?? 0));
      const first = all.slice(0, choice.filter === trouble ? LISTED_WHEN_CHOSEN : LISTED);
      const more = all.length - first.length;
      table.show(
        first.map((it) => [
          it.name,
          [{ text: it.name, href: place("device", it.name) }, it.site || "–", duration((it[trouble] ?? 0) + elapsed)],
        ]),
        more > 0 ? `And ${counted(more)} more.` : "",
      );
    },
  };
}

/**
 * @param {string[]} _parts
 * @param {AbortSignal} view
 * @returns {HTMLElement[]}
 */
export function fleetView(_parts, view) {
  const hint = "Name, site, or labels such as ring=canary";
  const search = make("input", { type: "search", placeholder: hint, "aria-label": hint, value: choice.search });
  const [grid, summary] = [new Grid(), make("p", { class: "quiet", role: "status" }, "Loading…")];
  const lists = [
    attention("offline", "Offline", "No device is offline."),
    attention("behind", "Behind on its assignment", "Every device has its assignment."),
  ];
  const chips = Object.keys(FILTERS).map((name) => {
    const chip = button("", () => ((choice.filter = name), draw()));
    chip.className = `chip ${name}`;
    return chip;
  });

  /** @type {Member[]} */
  let members = [];
  let [found, digest, readAt] = [members, "", 0];
  const selector = () => (/[=!(]/.test(choice.search) ? choice.search : "");
  const tick = () => lists.forEach((list) => list.show(found, (performance.now() - readAt) / 1000));

  function draw() {
    const word = selector() ? "" : choice.search.trim().toLowerCase();
    found = members.filter(({ name, site }) => name.includes(word) || site.toLowerCase().includes(word));
    Object.entries(FILTERS).forEach(([name, holds], at) => {
      setText(chips[at], `${counted(found.filter(holds).length)} ${name === "all" ? "in all" : name}`);
      chips[at].ariaPressed = String(choice.filter === name);
    });
    const shown = found.filter(FILTERS[choice.filter]);
    const sites = counted(new Set(shown.map(({ site }) => site)).size, "site");
    const isBlank = members.length === 0 && !selector();
    const none = isBlank ? "No device has joined. Begin with: skerry token create" : "No device matches.";
    setText(summary, shown.length > 0 ? `${counted(shown.length, "device")} in ${sites}` : none);
    grid.show(shown);
    tick();
  }

  /** @param {AbortSignal} signal */
  async function load(signal) {
    const labelSelector = selector();
    const query = new URLSearchParams({ labelSelector, unless: digest });
    try {
      /** @type {FleetSummary} */
      const answer = await read(`/apis/skerry.dev/v1/fleet?${query}`, { signal });
      if (!answer.nodes || labelSelector !== selector()) return tick();
      members = answer.nodes.map(([name, site, state, offline, behind, pods]) => {
        return { name, site, state: state in STATES ? state : "waiting", offline, behind, pods };
      });
      members.sort((a, b) => (a.site === b.site ? inOrder(a.name, b.name) : inOrder(a.site, b.site)));
      [digest, readAt] = [answer.digest, performance.now()];
      draw();
    } catch (error) {
      // A selector is incomplete while it is typed.
      if (!(error instanceof Refusal && error.code === 400)) throw error;
      digest = "";
      setText(summary, error.message);
    }
  }

  let typing = 0;
  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      const before = selector();
      choice.search = search.value;
      if (selector() === before) return draw();
      digest = "";
      // The next poll reports a failure.
      load(view).catch(() => {});
    }, 150);
  });
  every(() => POLL_MS, view, load);
  return [
    make("h1", {}, "Fleet"),
    make("div", { class: "tools" }, search, make("div", { class: "tools", role: "group", "aria-label": "Show" }, ...chips)),
    make("div", { class: "pair" }, ...lists.map((list) => list.element)),
    summary,
    grid.element,
  ];
}
