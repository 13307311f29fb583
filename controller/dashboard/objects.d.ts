// The fields of the API's objects that the dashboard reads.

type Texts = Record<string, string | undefined>;

interface Metadata {
  name: string;
  namespace?: string;
  uid: string;
  creationTimestamp: string;
  labels?: Texts;
  annotations?: Texts;
  ownerReferences?: { uid: string; kind: string; name: string }[];
}

interface Condition {
  type: string;
  status: string;
  reason?: string;
  message?: string;
  lastTransitionTime: string;
}

interface Template {
  metadata: { labels?: Texts };
  spec: { containers: { name: string; image: string }[]; initContainers?: { name: string }[] };
}

interface Device {
  metadata: Metadata;
  spec: { unschedulable?: boolean };
  status: { conditions?: Condition[]; nodeInfo?: Texts; capacity?: Texts };
}

interface Pod {
  metadata: Metadata;
  spec: Template["spec"] & { nodeName?: string };
  status: { phase: string };
}

interface Happening {
  metadata: Metadata;
  type: string;
  reason: string;
  message: string;
  count?: number;
  lastTimestamp?: string;
}

interface Workload {
  kind: string;
  metadata: Metadata;
  spec: {
    replicas?: number;
    paused?: boolean;
    updateStrategy?: { type: string; rollingUpdate?: { partition?: number } };
    template: Template;
    selector: { matchLabels?: Texts; matchExpressions?: { key: string; operator: string; values?: string[] }[] };
  };
  status: {
    replicas?: number;
    readyReplicas?: number;
    updatedReplicas?: number;
    desiredNumberScheduled?: number;
    numberReady?: number;
    updatedNumberScheduled?: number;
    conditions?: Condition[];
  };
}

/** A ReplicaSet, or a ControllerRevision. */
interface Revision {
  metadata: Metadata;
  revision?: number;
  spec?: { template: Template };
  data?: { spec: { template: Template } };
}

/** The annotation `skerry.dev/rollout`. */
interface WaveRecord {
  target: string;
  stable: string;
  wave: number;
  phase: "Due" | "Running" | "Done" | { Failed: string };
}

/** An object, with the cells that kubectl prints for it. */
interface Row<T> {
  object: T;
  cells: Texts;
}

interface Table<T> {
  metadata: { resourceVersion: string; continue?: string };
  columnDefinitions: { name: string }[];
  rows: { object: T; cells: unknown[] }[];
}

interface FleetSummary {
  digest: string;
  /** Name, site, state, seconds offline, seconds behind, pods. Absent if the digest is the one that was sent. */
  nodes?: [string, string, string, number | null, number | null, number][];
}
