// Builds and updates elements. All text goes in as text nodes: nothing here parses markup.

/** @typedef {Node | string} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} [attributes]
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children);
  return element;
}

/**
 * @param {string} selector Of an element of index.html.
 * @returns {HTMLElement}
 */
export function find(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

/**
 * Leaves text that is right alone, so that a selection lasts and a screen reader stays quiet.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Moves only what is out of place, so that the focus stays.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function arrange(parent, children) {
  const wanted = new Set(children);
  [...parent.children].filter((child) => !wanted.has(child)).forEach((child) => child.remove());
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/**
 * @param {string} title
 * @param {Child[]} children
 * @returns {HTMLElement}
 */
export function card(title, ...children) {
  return make("section", { class: "card", "aria-label": title }, make("h2", {}, title), ...children);
}

/**
 * @param {string} label
 * @param {() => void} action
 * @returns {HTMLButtonElement}
 */
export function button(label, action) {
  const element = make("button", { type: "button" }, label);
  element.addEventListener("click", action);
  return element;
}

/**
 * @param {string[]} parts
 * @returns {string} The address of a view.
 */
export function place(...parts) {
  return `#/${parts.map(encodeURIComponent).join("/")}`;
}

/**
 * @param {HTMLDListElement} list
 * @param {Record<string, string | undefined>} facts Those without a value are left out.
 */
export function showFacts(list, facts) {
  const words = /** @type {[string, string][]} */ (Object.entries(facts).filter(([, value]) => value));
  if (list.textContent === words.flat().join("")) return;
  list.replaceChildren(...words.map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value))));
}
