// Numbers and times as people read them.

/** @type {[string, number][]} */
const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
/** @type {Record<string, number>} */
const SUFFIXES = { m: 1e-3, k: 1e3, M: 1e6, G: 1e9, Ki: 2 ** 10, Mi: 2 ** 20, Gi: 2 ** 30, Ti: 2 ** 40 };

/** Puts `site-9` before `site-10`. */
export const inOrder = new Intl.Collator("en", { numeric: true }).compare;

/**
 * @param {number} seconds
 * @returns {string} In its two largest units, as in `3 h 12 min`.
 */
export function duration(seconds) {
  const at = UNITS.findIndex(([, size]) => seconds >= size);
  if (at < 0) return "0 s";
  const [[unit, size], smaller] = [UNITS[at], UNITS.at(at + 1)];
  const rest = smaller ? Math.floor((seconds % size) / smaller[1]) : 0;
  return `${Math.floor(seconds / size)} ${unit}${rest > 0 ? ` ${rest} ${smaller?.[0]}` : ""}`;
}

/**
 * @param {number} count
 * @returns {string}
 */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  const scaled = count / 1024 ** power;
  return `${scaled.toFixed(power > 0 && scaled < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/**
 * @param {string | undefined} text A Kubernetes quantity.
 * @returns {number}
 */
export function quantity(text = "0") {
  return parseFloat(text) * (SUFFIXES[text.replace(/^[\d.]+/, "")] ?? 1);
}

/**
 * @param {number} count
 * @param {string} [noun]
 * @returns {string}
 */
export function counted(count, noun) {
  return count.toLocaleString("en") + (noun ? ` ${noun}${count === 1 ? "" : "s"}` : "");
}
