// The controller's API, with the session's token. The token is no cookie, which a browser would also
// send to every other port of the host, and with requests that other sites make.

const SESSION = "skerry-session";

/** How far the controller's clock is ahead of the browser's, in milliseconds. */
let skew = 0;

export class Refusal extends Error {
  /**
   * @param {number} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** @returns {{token: string, user: string} | null} */
export function session() {
  return JSON.parse(localStorage.getItem(SESSION) ?? "null");
}

// Another tab has logged in or out.
addEventListener("storage", ({ key }) => key === SESSION && dispatchEvent(new Event("session")));

/** @param {string} code From a login link. */
export async function logIn(code) {
  localStorage.setItem(SESSION, await (await call("/dashboard/session", { method: "POST", body: code })).text());
}

export async function logOut() {
  await call("/dashboard/session", { method: "DELETE" }).finally(forget);
}

function forget() {
  localStorage.removeItem(SESSION);
  dispatchEvent(new Event("session"));
}

/**
 * @param {string | number} time A timestamp of the API, or milliseconds of Unix time.
 * @returns {number} Seconds since then, by the controller's clock.
 */
export function since(time) {
  return Math.max(0, (Date.now() + skew - new Date(time).getTime()) / 1000);
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 * @returns {Promise<Response>}
 */
export async function call(path, options = {}) {
  const [headers, token] = [new Headers(options.headers), session()?.token];
  if (token) headers.set("Authorization", `Bearer ${token}`);
  const response = await fetch(path, { ...options, headers });
  const offset = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  skew = Math.abs(offset) > 3000 ? offset : 0;
  if (response.ok) return response;
  if (response.status === 401 && token && token === session()?.token) forget();
  const status = await response.json().catch(() => ({ message: response.statusText }));
  throw new Refusal(response.status, status.message);
}

/**
 * @template T
 * @param {string} path
 * @param {RequestInit} [options]
 * @returns {Promise<T>}
 */
export async function read(path, options) {
  return (await call(path, options)).json();
}

/**
 * @param {string} path
 * @param {object} changes A strategic merge patch.
 */
export async function patch(path, changes) {
  const headers = { "Content-Type": "application/strategic-merge-patch+json" };
  await call(`${path}?fieldManager=skerry-dashboard`, { method: "PATCH", headers, body: JSON.stringify(changes) });
}

/**
 * @param {string} resource A plural, of the core group or of `apps`.
 * @param {string} [namespace]
 * @param {string} [name]
 * @returns {string}
 */
export function pathOf(resource, namespace, name) {
  const group = ["nodes", "pods", "events"].includes(resource) ? "/api/v1" : "/apis/apps/v1";
  const parts = [namespace && "namespaces", namespace, resource, name];
  return [group, ...parts.flatMap((part) => (part ? [encodeURIComponent(part)] : []))].join("/");
}

/**
 * @param {Response} response
 * @returns {AsyncGenerator<string>} Its text, as it arrives.
 */
export async function* pieces(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let next = await reader?.read(); next?.value !== undefined; next = await reader?.read()) yield next.value;
}
