// Keeps what a view shows up to date, for as long as someone can see it.
//
// A browser opens at most six connections to the controller. So a view holds at most two streams, and
// polls whatever is cheap to read.

import { Refusal, call, pieces, read } from "./api.js";
import { find, setText } from "./dom.js";

/** A refusal may have come from a device, over a metered link, so its pauses grow. */
const RETRY_MS = { first: 3000, longest: 60_000 };
export const POLL_MS = 1500;
const TABLE = { Accept: "application/json;as=Table;v=v1;g=meta.k8s.io" };

/** @type {Map<unknown, string>} */
const troubles = new Map();

/**
 * @param {unknown} error
 * @returns {string}
 */
export function explain(error) {
  if (error instanceof Refusal) return error.message;
  console.error(error);
  return "The controller does not answer, so this page may be out of date.";
}

/**
 * Shows a message above the view, or takes it down.
 * @param {unknown} source
 * @param {string} [message]
 */
function report(source, message) {
  if (message) troubles.set(source, message);
  else troubles.delete(source);
  setText(find("#trouble"), [...new Set(troubles.values())].join("\n"));
  find("#trouble").hidden = troubles.size === 0;
}

/**
 * @param {number} milliseconds
 * @param {AbortSignal} signal Ends it early.
 * @returns {Promise<void>}
 */
function pause(milliseconds, signal) {
  return new Promise((resolve) => {
    const end = () => (clearTimeout(timer), signal.removeEventListener("abort", end), resolve());
    const timer = setTimeout(end, signal.aborted ? 0 : milliseconds);
    signal.addEventListener("abort", end);
  });
}

/**
 * Runs `task` whenever the page comes into view, and again after a failure.
 * @param {AbortSignal} view
 * @param {(signal: AbortSignal) => Promise<void>} task
 * @param {(message: string) => void} [failed]
 */
export function whileVisible(view, task, failed = (message) => report(task, message)) {
  let run = new AbortController();
  const start = async () => {
    run.abort();
    const { signal } = (run = new AbortController());
    let wait = 0;
    while (!document.hidden && !signal.aborted && !view.aborted) {
      try {
        return await task(signal);
      } catch (error) {
        if (!signal.aborted) failed(explain(error));
        wait = error instanceof Refusal && error.code < 500 ? Math.min(2 * wait, RETRY_MS.longest) : 0;
      }
      await pause((wait ||= RETRY_MS.first), signal);
    }
  };
  document.addEventListener("visibilitychange", start, { signal: view });
  view.addEventListener("abort", () => (run.abort(), report(task)));
  start();
}

/**
 * @param {() => number} interval In milliseconds.
 * @param {AbortSignal} view
 * @param {(signal: AbortSignal) => Promise<void> | void} step
 */
export function every(interval, view, step) {
  /** @param {AbortSignal} signal */
  const task = async (signal) => {
    while (!signal.aborted) {
      await step(signal);
      report(task);
      await pause(interval(), signal);
    }
  };
  whileVisible(view, task);
}

/**
 * @template {{metadata: Metadata}} T
 * @param {Table<T>} table
 * @returns {[string, Row<T>][]}
 */
function rowsOf({ rows, columnDefinitions }) {
  return rows.map(({ object, cells }) => [
    object.metadata.uid,
    { object, cells: Object.fromEntries(columnDefinitions.map(({ name }, at) => [name, String(cells[at])])) },
  ]);
}

/**
 * Lists objects and watches them. Of more than `limit`, only the first are read, and those now and then:
 * a watch of a fleet's DaemonSet would send all its pods.
 * @template {{metadata: Metadata}} T
 * @param {string} path
 * @param {Record<string, string> & {limit: string}} query
 * @param {AbortSignal} view
 * @param {(rows: Row<T>[], isCut: boolean) => void} show Also called as time passes.
 */
export function follow(path, query, view, show) {
  /** @type {Map<string, Row<T>> | undefined} */
  let rows;
  let isCut = false;
  const refresh = () => rows && show([...rows.values()], isCut);
  /** @param {Record<string, string>} more */
  const url = (more) => `${path}?${new URLSearchParams({ ...query, includeObject: "Object", ...more })}`;

  /** @param {AbortSignal} signal */
  const list = async (signal) => {
    /** @type {Table<T>} */
    let page = await read(url({}), { headers: TABLE, signal });
    const found = rowsOf(page);
    while (page.metadata.continue && found.length < Number(query.limit)) {
      page = await read(url({ continue: page.metadata.continue }), { headers: TABLE, signal });
      found.push(...rowsOf(page));
    }
    [rows, isCut] = [new Map(found), Boolean(page.metadata.continue)];
    return page.metadata.resourceVersion;
  };

  /**
   * @param {string} resourceVersion
   * @param {AbortSignal} signal
   */
  const watch = async (resourceVersion, signal) => {
    const done = new AbortController();
    const options = { headers: TABLE, signal: AbortSignal.any([signal, done.signal]) };
    let rest = "";
    for await (const text of pieces(await call(url({ watch: "true", resourceVersion }), options))) {
      const lines = (rest + text).split("\n");
      rest = lines.pop() ?? "";
      for (const { type, object } of lines.map((line) => JSON.parse(line))) {
        if (type === "ERROR" || (rows?.size ?? 0) > 2 * Number(query.limit)) return done.abort();
        for (const [uid, row] of rowsOf(/** @type {Table<T>} */ (object))) {
          if (type === "DELETED") rows?.delete(uid);
          else rows?.set(uid, row);
        }
      }
    }
  };

  /** @param {AbortSignal} signal */
  const task = async (signal) => {
    while (!signal.aborted) {
      const version = await list(signal);
      report(task);
      refresh();
      if (!isCut) await watch(version, signal);
      await pause(isCut ? 4 * POLL_MS : POLL_MS, signal);
    }
  };
  whileVisible(view, task);
  every(() => 500, view, refresh);
}
