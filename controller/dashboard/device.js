// One device: its load, its link, its pods and its events.

import { Refusal, pathOf, read, since } from "./api.js";
import { card, make, setText, showFacts } from "./dom.js";
import { POLL_MS, every, follow } from "./live.js";
import { Plot } from "./plot.js";
import { podTable } from "./pods.js";
import { LiveTable } from "./table.js";
import { bytes, duration, quantity } from "./words.js";

/** Each reading crosses the device's uplink. */
const READING_MS = { usual: 3000, metered: 60_000 };
/** In seconds. Only a metered device has a longer one. */
const USUAL_KEEP_ALIVE = 25;

/**
 * @param {Device | undefined} device
 * @returns {Condition | undefined}
 */
function readiness(device) {
  return device?.status.conditions?.find(({ type }) => type === "Ready");
}

/**
 * @param {Device} device
 * @returns {Texts}
 */
function facts({ metadata: { labels = {}, annotations = {} }, spec, status }) {
  const holds = (status.conditions ?? []).filter((it) => it.status === "True" && !["Ready", "Approved"].includes(it.type));
  const refusal = status.conditions?.find((it) => it.type === "Approved" && it.status === "False");
  return {
    Site: labels["topology.kubernetes.io/zone"],
    System: [status.nodeInfo?.osImage, status.nodeInfo?.architecture].filter(Boolean).join(", "),
    Agent: status.nodeInfo?.kubeletVersion,
    "Last stop": annotations["skerry.dev/last-stop"],
    "Maintenance window": annotations["skerry.dev/maintenance-window"],
    Conditions: [...holds.map(({ type }) => type), ...(spec.unschedulable ? ["Cordoned"] : [])].join(", "),
    "Not admitted": refusal?.message,
  };
}

/**
 * @param {Device} device
 * @returns {[string, import("./table.js").Cell[]][]} The latest first.
 */
function linkHistory(device) {
  const changes = device.metadata.annotations?.["skerry.dev/link-history"]?.split(" ") ?? [];
  const times = changes.map((change) => 1000 * Math.abs(Number(change)));
  return changes.map((change, at) => {
    const state = change.startsWith("+") ? { text: "Online", tone: "good" } : { text: "Offline", tone: "bad" };
    const lasted = at === 0 ? `${duration(since(times[at]))} so far` : duration((times[at - 1] - times[at]) / 1000);
    return [String(at), [state, new Date(times[at]).toLocaleString(), lasted]];
  });
}

/**
 * @param {string} name
 * @param {AbortSignal} view
 * @returns {HTMLElement}
 */
function eventTable(name, view) {
  const table = new LiveTable(["Age", "Reason", "Message"], "None in the last hour.");
  const query = { fieldSelector: `involvedObject.kind=Node,involvedObject.name=${name}`, limit: "100" };
  follow(pathOf("events"), query, view, (/** @type {Row<Happening>[]} */ rows) => {
    const events = rows.map(({ object }) => ({ ...object, age: since(object.lastTimestamp ?? object.metadata.creationTimestamp) }));
    table.show(
      events.sort((a, b) => a.age - b.age).map(({ metadata, age, type, reason, message, count = 1 }) => [
        metadata.uid,
        [duration(age), { text: reason, tone: type === "Warning" ? "warn" : "idle" }, count > 1 ? `${message} (${count} times)` : message],
      ]),
    );
  });
  return table.element;
}

/**
 * @param {string[]} parts
 * @param {AbortSignal} view
 * @returns {HTMLElement[]}
 */
export function deviceView([name = ""], view) {
  const [state, about, data] = [make("p", { role: "status" }), make("dl"), make("dl", { class: "figures" })];
  const [labels, history] = [make("p", { class: "labels" }), new LiveTable(["Link", "From", "For"], "It has not connected.")];
  const [cpu, memory] = [new Plot((cores) => `${Number(cores.toPrecision(2))} cores`), new Plot(bytes)];

  /** @type {Device | undefined} */
  let device;
  /** @type {Texts | undefined} */
  let usage;
  const isMetered = () => Number(device?.metadata.annotations?.["skerry.dev/keep-alive-seconds"]) > USUAL_KEEP_ALIVE;

  /** @param {AbortSignal} signal */
  async function measure(signal) {
    usage = undefined;
    try {
      const path = `/apis/metrics.k8s.io/v1beta1/nodes/${encodeURIComponent(name)}`;
      usage = /** @type {{usage: Texts}} */ (await read(path, { signal })).usage;
    } catch (error) {
      // It is offline.
      if (!(error instanceof Refusal && error.code === 404)) throw error;
    }
    cpu.add(usage && quantity(usage.cpu), quantity(device?.status.capacity?.cpu));
    memory.add(usage && quantity(usage.memory), quantity(device?.status.capacity?.memory));
    showTotals();
  }

  function showTotals() {
    /** @param {string} what */
    const total = (what) => bytes(quantity((usage ?? device?.metadata.annotations)?.[`skerry.dev/bytes-${what}`]));
    showFacts(data, { Sent: total("sent"), Received: total("received"), "Of those, relayed": total("relayed"), "Written to disk": total("written") });
  }

  every(() => POLL_MS, view, async (signal) => {
    const isFirst = !device;
    const { metadata } = (device = /** @type {Device} */ (await read(pathOf("nodes", "", name), { signal })));
    const ready = readiness(device);
    state.className = `tone ${ready?.status === "True" ? "good" : "bad"}`;
    setText(state, ready?.status === "True" ? "Online" : `Offline: ${ready?.message ?? "it has not connected"}`);
    showFacts(about, facts(device));
    const pairs = Object.entries(metadata.labels ?? {}).map((pair) => pair.join("="));
    if (labels.textContent !== pairs.join("")) labels.replaceChildren(...pairs.map((pair) => make("code", {}, pair)));
    history.show(linkHistory(device));
    if (!isFirst) return;
    showTotals();
    every(() => READING_MS[isMetered() ? "metered" : "usual"], view, measure);
  });

  return [
    make("div", { class: "title" }, make("h1", {}, name), state),
    card("About", about, labels),
    make("div", { class: "pair" }, card("CPU", cpu.element), card("Memory", memory.element)),
    card("Pods", podTable(pathOf("pods"), { fieldSelector: `spec.nodeName=${name}` }, view)),
    make("div", { class: "pair" }, card("Data used since the agent started", data), card("Link history", history.element)),
    card("Events", eventTable(name, view)),
  ];
}
