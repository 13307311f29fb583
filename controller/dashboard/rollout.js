// What a workload's fields say of its rollout, and the patches that steer one.

const CHANGE_CAUSE = "kubernetes.io/change-cause";

/**
 * @param {Workload} workload
 * @returns {{wanted: number, ready: number, updated: number, text: string, tone: string, detail: string}}
 */
export function progress({ metadata, spec, status }) {
  const isPerSite = metadata.annotations?.["skerry.dev/per-site"] === "true";
  const wanted = status.desiredNumberScheduled ?? (isPerSite ? status.replicas : spec.replicas) ?? 0;
  const ready = status.numberReady ?? status.readyReplicas ?? 0;
  const updated = status.updatedNumberScheduled ?? status.updatedReplicas ?? 0;
  const [waves, incomplete, progressing] = ["Waves", "UpdateIncomplete", "Progressing"].map((type) =>
    status.conditions?.find((condition) => condition.type === type),
  );
  const away = status.conditions?.find((it) => ["NodesOffline", "SitesOffline"].includes(it.type) && it.status === "True");
  const due = spec.updateStrategy?.type === "OnDelete" ? 0 : wanted - (spec.updateStrategy?.rollingUpdate?.partition ?? 0);
  /** @type {[unknown, string, string][]} */
  const verdicts = [
    [waves?.status === "False", "Failed and undone", "bad"],
    [progressing?.status === "False", "Stalled", "bad"],
    [spec.paused, "Paused", "idle"],
    [waves?.reason === "AwaitingApproval", "Waits for approval", "warn"],
    [waves || updated < due || (status.replicas ?? 0) > wanted, "Rolling out", "warn"],
    [ready < wanted, "Not all ready", "warn"],
    [away, "Some devices are offline", "warn"],
  ];
  const [, text, tone] = verdicts.find(([holds]) => holds) ?? [true, "Up to date", "good"];
  const detail = (waves ?? incomplete ?? (progressing?.status === "False" ? progressing : away))?.message ?? "";
  return { wanted, ready, updated, text, tone, detail };
}

/**
 * @param {Workload} workload
 * @returns {WaveRecord | null}
 */
function record(workload) {
  try {
    return JSON.parse(workload.metadata.annotations?.["skerry.dev/rollout"] ?? "null");
  } catch {
    return null;
  }
}

/**
 * @param {Workload} workload
 * @returns {{reach: string, text: string, tone: string}[]}
 */
export function waves(workload) {
  const [listed, now] = [workload.metadata.annotations?.["skerry.dev/waves"], record(workload)];
  if (!listed || !now) return [];
  const words = (listed.match(/(\([^)]*\)|[^,\n])+/g) ?? []).map((word) => word.trim());
  const named = words.filter((word) => !["", "approve", "100%"].includes(word));
  const reaches = [...named.map((word) => (/[=(]/.test(word) ? word : `up to ${word}`)), "the rest"];
  return reaches.map((reach, at) => {
    if (now.phase === "Done") return { reach, text: "Done", tone: "good" };
    if (at < now.wave) return { reach, text: "Passed", tone: "good" };
    if (at > now.wave) return { reach, text: "To come", tone: "idle" };
    if (now.phase === "Running") return { reach, text: "Under way", tone: "warn" };
    return now.phase === "Due" ? { reach, text: "Waits", tone: "warn" } : { reach, text: "Failed", tone: "bad" };
  });
}

/**
 * @param {Workload} workload
 * @returns {object | null} The patch that approves the wave which waits, if one does.
 */
export function approval(workload) {
  const now = record(workload);
  if (!now || !workload.status.conditions?.some(({ reason }) => reason === "AwaitingApproval")) return null;
  return { metadata: { annotations: { "skerry.dev/approved": `${now.target}-${now.wave + 1}` } } };
}

/** @returns {object} */
export function restart() {
  const annotations = { "kubectl.kubernetes.io/restartedAt": new Date().toISOString() };
  return { spec: { template: { metadata: { annotations } } } };
}

/**
 * The revision before this one or, after a failed wave, the one that runs.
 * @param {Workload} workload
 * @param {Revision[]} revisions Those that its selector finds.
 * @returns {Promise<{revision: number, images: string, changes: object} | null>}
 */
export async function undo(workload, revisions) {
  /** @param {Revision} it */
  const number = (it) => it.revision ?? Number(it.metadata.annotations?.["deployment.kubernetes.io/revision"] ?? 0);
  /** @param {Revision} it */
  const templateOf = (it) => {
    const template = /** @type {Template} */ (structuredClone((it.data ?? it).spec?.template));
    delete template.metadata.labels?.["pod-template-hash"];
    return template;
  };
  const own = revisions.filter((it) => it.metadata.ownerReferences?.some(({ uid }) => uid === workload.metadata.uid));
  own.sort((a, b) => number(a) - number(b));
  const now = record(workload);
  let chosen = own.at(-2);
  for (const it of typeof now?.phase === "object" ? own : []) {
    const names = [it.metadata.labels?.["controller-revision-hash"], await version(templateOf(it))];
    if (names.includes(now?.stable)) chosen = it;
  }
  if (!chosen) return null;
  const [template, cause] = [templateOf(chosen), chosen.metadata.annotations?.[CHANGE_CAUSE] ?? null];
  return {
    revision: number(chosen),
    images: template.spec.containers.map(({ image }) => image).join(", "),
    changes: { metadata: { annotations: { [CHANGE_CAUSE]: cause } }, spec: { template: { ...template, $patch: "replace" } } },
  };
}

/**
 * @param {Template} template
 * @returns {Promise<string>} Its name in a {@link WaveRecord}.
 */
async function version(template) {
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(JSON.stringify(template)));
  return [...new Uint8Array(digest, 0, 5)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}
