// The workloads of one kind.

import { pathOf, since } from "./api.js";
import { make, place } from "./dom.js";
import { follow } from "./live.js";
import { progress } from "./rollout.js";
import { LiveTable } from "./table.js";
import { counted, duration, inOrder } from "./words.js";

export const KINDS = new Map([
  ["deployments", "Deployment"],
  ["daemonsets", "DaemonSet"],
  ["statefulsets", "StatefulSet"],
]);
const LISTED = 200;
/** The Deployment of each site is its parent's affair. */
const QUERY = { limit: "2000", labelSelector: "!skerry.dev/site" };

/** It lasts while another view is shown. */
let lastNamespace = "";

/**
 * @param {string[]} parts
 * @param {AbortSignal} view
 * @returns {HTMLElement[]}
 */
export function workloadsView([given = "", namespace = lastNamespace], view) {
  const resource = KINDS.has(given) ? given : "deployments";
  lastNamespace = namespace;
  const tabs = [...KINDS].map(([plural, kind]) => {
    const current = String(plural === resource);
    return make("a", { class: "chip", href: place("workloads", plural, namespace), "aria-current": current }, `${kind}s`);
  });
  const search = make("input", { type: "search", placeholder: "Name", "aria-label": "Name" });
  const scope = make("input", { placeholder: "All namespaces", "aria-label": "Namespace", value: namespace });
  scope.addEventListener("change", () => (location.hash = place("workloads", resource, scope.value.trim())));

  const table = new LiveTable(["Name", "?Namespace", "Ready", "State", "?Age"], "There are none.");
  follow(pathOf(resource, namespace), QUERY, view, (/** @type {Row<Workload>[]} */ rows, isCut) => {
    const found = rows.filter(({ object }) => object.metadata.name.includes(search.value.trim().toLowerCase()));
    const all = found.map(({ object }) => ({ ...object.metadata, ...progress(object) }));
    all.sort((a, b) => Number(a.tone === "good") - Number(b.tone === "good") || inOrder(a.name, b.name));
    const more = all.length > LISTED ? `And ${counted(all.length - LISTED)} more. ` : "";
    table.show(
      all.slice(0, LISTED).map(({ uid, name, namespace = "", creationTimestamp, ready, wanted, text, tone }) => [
        uid,
        [
          { text: name, href: place("workload", resource, namespace, name) },
          namespace,
          `${counted(ready)} of ${counted(wanted)}`,
          { text, tone },
          duration(since(creationTimestamp)),
        ],
      ]),
      more + (isCut ? `Only the first ${counted(rows.length)} are read; name a namespace.` : ""),
    );
  });
  return [
    make("h1", {}, "Workloads"),
    make("div", { class: "tools" }, search, scope, make("div", { class: "tools" }, ...tabs)),
    make("div", { class: "card" }, table.element),
  ];
}
