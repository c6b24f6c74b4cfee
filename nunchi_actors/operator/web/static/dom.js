// Building the page. Text only ever becomes text nodes; the CSP forbids parsing it as markup.

export const byId = (id) => document.getElementById(id);

/** `el("p.note", {title: "…"}, child, …)`. Children that are false, null or "" are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
      else if (value !== false && value != null) element.setAttribute(name, value);
    }
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

// Controls, and marks that reorder text. Joiners stay: emoji and many scripts need them.
const ACTIVE = /((?![\n\t])[\p{Cc}\p{Cs}\u2028-\u202e\u2066-\u2069])/u;
// All that draws nothing, or draws like a plain space.
const UNSEEN = /((?![\n\t ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;
const MAX_BADGES = 500;

function spelled(text, pattern) {
  const code = (c) => `U+${c.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  const parts = String(text).split(pattern);
  if (parts.length > 2 * MAX_BADGES) return el("bdi", parts.map((part, i) => (i % 2 ? `‹${code(part)}›` : part)).join(""));
  return el("bdi", parts.map((part, i) => (i % 2 ? el("span.code-point", code(part)) : part)));
}

/** Somebody else's words, isolated so that they cannot reorder what stands beside them. */
export const words = (text) => spelled(String(text).replaceAll("\r\n", "\n"), ACTIVE);

/** Text to be approved: every character that the eye would miss is spelled out. */
export const exactly = (text) => spelled(text, UNSEEN);
export const hasUnseen = (text) => UNSEEN.test(text);

const drawnFrom = new WeakMap();

/** Make `list` show `items`. Unchanged rows are left alone, and focus stays where it was. */
export function show(list, items, keyOf, draw) {
  const old = new Map([...list.children].map((row) => [row.dataset.key, row]));
  const active = document.activeElement;
  let toFocus = null;
  const rows = items.map((item) => {
    const [key, source] = [String(keyOf(item)), JSON.stringify(item)];
    const before = old.get(key);
    if (before && drawnFrom.get(before) === source) return before;
    const row = draw(item);
    row.dataset.key = key;
    drawnFrom.set(row, source);
    if (before?.contains(active)) toFocus = stops(row)[stops(before).indexOf(active)];
    return row;
  });
  const kept = new Set(rows);
  for (const row of old.values()) if (!kept.has(row)) row.remove();
  rows.forEach((row, i) => list.children[i] === row || list.insertBefore(row, list.children[i] ?? null));
  toFocus?.focus({ preventScroll: true });
}

const stops = (row) => [...row.querySelectorAll("button, summary, [tabindex]")];

const openFolds = new Map();

/** A `details` element that is still open, or still shut, when it is drawn again. */
export function fold(key, isOpenAtFirst, summary, ...body) {
  const details = el("details", { open: openFolds.get(key) ?? isOpenAtFirst }, summary, body);
  summary.addEventListener("click", () => {
    openFolds.set(key, !details.open);
    if (openFolds.size > 500) openFolds.delete(openFolds.keys().next().value);
  });
  return details;
}

let toastTimer;

export function toast(text) {
  byId("toast").replaceChildren(words(text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), 6000);
}

/** Web storage that may be switched off. */
export function stored(area, key, value) {
  try {
    if (value !== undefined) window[area].setItem(key, value);
    return window[area].getItem(key);
  } catch {
    return value ?? null;
  }
}
