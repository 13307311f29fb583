// Logs in, and shows the view that the address names.

import { logIn, logOut, session } from "./api.js";
import { deviceView } from "./device.js";
import { find, make, place } from "./dom.js";
import { fleetView } from "./fleet.js";
import { explain } from "./live.js";
import { podView } from "./pods.js";
import { workloadView } from "./workload.js";
import { workloadsView } from "./workloads.js";

const THEME = "skerry-theme";

/** @type {Map<string, (parts: string[], view: AbortSignal) => HTMLElement[]>} */
const VIEWS = new Map([
  ["fleet", fleetView],
  ["device", deviceView],
  ["workloads", workloadsView],
  ["workload", workloadView],
  ["pod", podView],
]);

let view = new AbortController();

/** @returns {HTMLElement[]} */
function loginView() {
  const advice = make("p", {}, "Run ", make("code", {}, "skerry dashboard"), " for a link that logs you in.");
  return [make("h1", {}, "Log in"), advice];
}

/** @returns {string[]} */
function address() {
  try {
    return location.hash.slice(2).split("/").map(decodeURIComponent);
  } catch {
    return [];
  }
}

function show() {
  view.abort();
  view = new AbortController();
  const [[name = "", ...parts], user] = [address(), session()?.user];
  find("main").replaceChildren(...(user ? (VIEWS.get(name) ?? fleetView)(parts, view.signal) : loginView()));
  find("#user").textContent = user ?? "";
  find("#leave").hidden = find("nav").hidden = !user;
  const isOfWork = ["workloads", "workload", "pod"].includes(name);
  find("#to-workloads").ariaCurrent = isOfWork ? "page" : null;
  find("#to-fleet").ariaCurrent = isOfWork ? null : "page";
  document.title = `${find("h1").textContent} · Skerry`;
  find("main").focus({ preventScroll: true });
}

async function arrive() {
  const link = new URLSearchParams(location.hash.slice(1));
  const [code, namespace] = [link.get("login"), link.get("namespace")];
  let refusal = "";
  if (code) {
    history.replaceState(null, "", namespace ? place("workloads", "deployments", namespace) : place("fleet"));
    await logIn(code).catch((error) => (refusal = explain(error)));
  }
  show();
  find("main").prepend(make("p", { class: "tone bad", role: "alert" }, ...(refusal ? [refusal] : [])));
}

/** @param {string | null} theme Without one, the system's holds. */
function setTheme(theme) {
  document.documentElement.style.colorScheme = theme ?? "";
}

find("#theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (localStorage.getItem(THEME) ?? system) === "dark" ? "light" : "dark";
  localStorage.setItem(THEME, theme);
  setTheme(theme);
});
find("#leave").addEventListener("click", () => logOut().catch(explain));
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || event.target instanceof HTMLInputElement || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
});
addEventListener("hashchange", arrive);
addEventListener("session", show);
setTheme(localStorage.getItem(THEME));
arrive();
