// One workload: its rollout, its pods and their logs, and what can be done to it.

import { Refusal, patch, pathOf, read } from "./api.js";
import { button, card, make, setText, showFacts } from "./dom.js";
import { POLL_MS, every, explain } from "./live.js";
import { LogPanel } from "./log.js";
import { podTable } from "./pods.js";
import { approval, progress, restart, undo, waves } from "./rollout.js";
import { counted } from "./words.js";
import { KINDS } from "./workloads.js";

/**
 * @param {Workload} workload
 * @returns {string}
 */
function selectorOf({ spec: { selector } }) {
  const terms = (selector.matchExpressions ?? []).map(({ key, operator, values }) =>
    values?.length ? `${key} ${operator.toLowerCase()} (${values.join(",")})` : `${operator === "Exists" ? "" : "!"}${key}`,
  );
  return [...Object.entries(selector.matchLabels ?? {}).map((pair) => pair.join("=")), ...terms].join(",");
}

/** @param {string} label */
function gauge(label) {
  const [bar, text] = [make("progress", { "aria-label": label }), make("span")];
  return {
    element: make("div", { class: "gauge" }, text, bar),
    /**
     * @param {number} count
     * @param {number} all
     */
    show(count, all) {
      [bar.max, bar.value] = [all || 1, count];
      setText(text, `${counted(count)} of ${counted(all)} ${label}`);
    },
  };
}

/**
 * @param {string} resource
 * @param {string} path
 * @param {() => Workload} current
 */
function actions(resource, path, current) {
  const outcome = make("span", { role: "status" });
  /** @param {() => Promise<string>} action */
  const act = (action) => async () => setText(outcome, await action().catch(explain));
  const name = () => current().metadata.name;
  const unlessPaused = () => {
    if (current().spec.paused) throw new Refusal(409, `It is paused. Run: skerry rollout resume deploy/${name()}`);
  };

  const replicas = make("input", { type: "number", min: "0", required: "", "aria-label": "Replicas" });
  const scale = make("form", { class: "tools" }, replicas, make("button", {}, "Scale"));
  scale.hidden = resource === "daemonsets";
  scale.addEventListener("submit", (event) => {
    event.preventDefault();
    act(async () => {
      const count = replicas.valueAsNumber;
      if (count === 0 && !confirm(`Stop every pod of ${name()}?`)) return "";
      await patch(`${path}/scale`, { spec: { replicas: count } });
      return `Scaled to ${counted(count)}.`;
    })();
  });
  const restarting = act(async () => {
    unlessPaused();
    if (!confirm(`Replace every pod of ${name()}?`)) return "";
    await patch(path, restart());
    return "Restarted.";
  });
  const undoing = act(async () => {
    unlessPaused();
    const holders = pathOf(resource === "deployments" ? "replicasets" : "controllerrevisions", current().metadata.namespace);
    /** @type {{items: Revision[]}} */
    const { items } = await read(`${holders}?${new URLSearchParams({ labelSelector: selectorOf(current()) })}`);
    const back = await undo(await read(path), items);
    if (!back) return "There is no earlier revision.";
    if (!confirm(`Take ${name()} back to revision ${back.revision} (${back.images})?`)) return "";
    await patch(path, back.changes);
    return `Rolled back to revision ${back.revision}.`;
  });
  const approve = button("Approve", act(async () => (await patch(path, approval(current()) ?? {}), "Approved.")));
  approve.className = "primary";

  const all = [scale, button("Restart", restarting), button("Undo", undoing), approve, outcome];
  const element = make("div", { class: "tools", hidden: "" }, ...all);
  return {
    element,
    show() {
      const stored = String(current().spec.replicas ?? "");
      if (replicas.defaultValue !== stored) replicas.value = replicas.defaultValue = stored;
      [element.hidden, approve.hidden] = [false, !approval(current())];
    },
  };
}

/**
 * @param {string[]} parts
 * @param {AbortSignal} view
 * @returns {HTMLElement[]}
 */
export function workloadView([resource = "", namespace = "", name = ""], view) {
  const path = pathOf(KINDS.has(resource) ? resource : "deployments", namespace, name);
  const [state, about, detail] = [make("p", { role: "status" }), make("dl"), make("p", { class: "quiet" })];
  const [steps, pods, log] = [make("ol", { class: "waves", "aria-label": "Waves" }), card("Pods"), new LogPanel(view)];
  const [updated, ready] = [gauge("updated"), gauge("ready")];
  /** @type {Workload} */
  let workload;
  const tools = actions(resource, path, () => workload);

  every(() => POLL_MS, view, async (signal) => {
    const isFirst = !workload;
    workload = await read(path, { signal });
    const now = progress(workload);
    state.className = `tone ${now.tone}`;
    setText(state, now.text);
    setText(detail, now.detail);
    updated.show(now.updated, now.wanted);
    ready.show(now.ready, now.wanted);
    tools.show();
    const images = workload.spec.template.spec.containers.map(({ image }) => image.replace(/(@sha256:.{12}).*/, "$1…"));
    showFacts(about, { Kind: workload.kind, Namespace: namespace, Images: images.join(", "), Selector: selectorOf(workload) });
    const items = waves(workload).map(({ reach, text, tone }, at) =>
      make("li", { class: tone }, make("b", {}, `Wave ${at + 1}: ${reach}`), make("small", {}, text)),
    );
    if (steps.textContent !== items.map((item) => item.textContent).join("")) steps.replaceChildren(...items);
    if (!isFirst) return;
    pods.append(podTable(pathOf("pods", namespace), { labelSelector: selectorOf(workload) }, view, (all) => log.offer(all)));
  });

  return [
    make("div", { class: "title" }, make("h1", {}, name), state),
    tools.element,
    card("Rollout", about, make("div", { class: "pair" }, updated.element, ready.element), steps, detail),
    pods,
    card("Log", log.element),
  ];
}
