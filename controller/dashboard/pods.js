// Pods: a list of them, and one alone.

import { pathOf, since } from "./api.js";
import { card, make, place, showFacts } from "./dom.js";
import { follow } from "./live.js";
import { LogPanel } from "./log.js";
import { LiveTable } from "./table.js";
import { duration, inOrder } from "./words.js";

const LIMIT = "200";

/**
 * @param {Texts} cells
 * @returns {string}
 */
function toneOf({ Status = "", Ready = "" }) {
  if (/Err|BackOff|Fail|OOM|Evicted|RolledBack|Unknown/.test(Status)) return "bad";
  if (Status === "Completed") return "idle";
  return Status === "Running" && new Set(Ready.split("/")).size === 1 ? "good" : "warn";
}

/**
 * @param {string} path
 * @param {Record<string, string>} selector
 * @param {AbortSignal} view
 * @param {(pods: Pod[]) => void} [also]
 * @returns {HTMLElement}
 */
export function podTable(path, selector, view, also) {
  const isOfDevice = "fieldSelector" in selector;
  const table = new LiveTable(["Pod", "Status", "?Ready", "?Restarts", isOfDevice ? "?Namespace" : "Device", "?Age"], "No pods.");
  follow(path, { ...selector, limit: LIMIT }, view, (/** @type {Row<Pod>[]} */ rows, isCut) => {
    rows.sort((a, b) => inOrder(a.object.metadata.name, b.object.metadata.name));
    table.show(
      rows.map(({ object: { metadata: { uid, name, namespace = "", creationTimestamp }, spec: { nodeName } }, cells }) => [
        uid,
        [
          { text: name, href: place("pod", namespace, name) },
          { text: cells.Status ?? "", tone: toneOf(cells) },
          cells.Ready ?? "",
          cells.Restarts ?? "",
          isOfDevice ? namespace : { text: nodeName ?? "", href: nodeName && place("device", nodeName) },
          duration(since(creationTimestamp)),
        ],
      ]),
      isCut ? `These are the first ${rows.length}.` : "",
    );
    also?.(rows.map(({ object }) => object));
  });
  return table.element;
}

/**
 * @param {string[]} parts
 * @param {AbortSignal} view
 * @returns {HTMLElement[]}
 */
export function podView([namespace = "", name = ""], view) {
  const [about, log] = [make("dl"), new LogPanel(view)];
  const query = { fieldSelector: `metadata.name=${name}`, limit: "1" };
  follow(pathOf("pods", namespace), query, view, (/** @type {Row<Pod>[]} */ rows) => {
    const { Status = "Deleted", Ready, Restarts, Node, IP } = rows.at(0)?.cells ?? {};
    showFacts(about, { Status, Ready, Restarts, Namespace: namespace, Device: Node, Address: IP });
    log.offer(rows.map(({ object }) => object));
  });
  return [make("h1", {}, name), card("About", about), card("Log", log.element)];
}
