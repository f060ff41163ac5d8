// The little that these pages need of a UI library. Strings only ever become text nodes and
// attribute values, so nothing that a user types can turn into markup.

/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Props */
/** @typedef {Node | string | false | undefined} Child */

/**
 * Makes an element. A prop that is a function listens for the event of that name, and one that
 * starts with `--` is a CSS variable.
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Props} [props]
 * @param {Child[]} children
 */
export function h(tag, props = {}, ...children) {
  return fill(document.createElement(tag), props, children);
}

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag
 * @param {Props} [props]
 * @param {Child[]} children
 */
export function svg(tag, props = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), props, children);
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {Props} props
 * @param {Child[]} children
 */
function fill(element, props, children) {
  for (const [name, value] of Object.entries(props)) {
    if (value === undefined || value === false) continue;
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...children.filter((child) => child !== false && child !== undefined));
  return element;
}

/**
 * @template {HTMLElement} [E=HTMLElement]
 * @param {string} id
 * @param {new () => E} [type]
 */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof (type ?? HTMLElement))) throw new Error(`the page lacks #${id}`);
  return /** @type {E} */ (element);
}

/**
 * Returns a function that makes `parent` show a list of documents. The client keeps an unchanged
 * document's identity, so only changed rows are built again, and focus stays where it was.
 * @template {{_id: unknown}} T
 * @param {HTMLElement} parent
 * @param {(doc: T) => HTMLElement} build
 * @returns {(docs: readonly T[]) => HTMLElement[]}
 */
export function listOf(parent, build) {
  /** @type {Map<unknown, {doc: T, row: HTMLElement}>} */
  let shown = new Map();
  /** @param {HTMLElement} row @returns {HTMLElement[]} */
  const controls = (row) => Array.from(row.querySelectorAll("a, button, input"));

  return (docs) => {
    const before = shown;
    const focused = /** @type {HTMLElement} */ (document.activeElement);
    shown = new Map();
    const rows = docs.map((doc) => {
      const old = before.get(doc._id);
      const row = old?.doc === doc ? old.row : build(doc);
      shown.set(doc._id, { doc, row });
      return row;
    });
    for (const [id, { row }] of before) if (shown.get(id)?.row !== row) row.remove();
    for (const [i, row] of rows.entries()) {
      if (parent.children[i] !== row) parent.insertBefore(row, parent.children[i] ?? null);
    }
    for (const [i, [id, { row }]] of [...before].entries()) {
      if (focused === document.activeElement || !row.contains(focused)) continue;
      const heir = shown.get(id)?.row ?? rows[i] ?? rows.at(-1);
      if (heir) controls(heir)[controls(row).indexOf(focused)]?.focus({ preventScroll: true });
    }
    return rows;
  };
}

/**
 * Swaps a text for an input. Enter saves; Escape, or leaving it, cancels.
 * @param {HTMLElement} element
 * @param {number} maxlength
 * @param {(text: string) => unknown} save
 */
export function editInPlace(element, maxlength, save) {
  const opener = /** @type {HTMLElement} */ (document.activeElement);
  const input = h("input", {
    type: "text",
    "aria-label": "New text",
    value: element.textContent ?? "",
    maxlength,
    blur: () => {
      element.hidden = false;
      // Later, since the blur may come from the removal of the whole row.
      queueMicrotask(() => input.remove());
    },
    keydown: (/** @type {KeyboardEvent} */ event) => {
      if (event.isComposing || (event.key !== "Enter" && event.key !== "Escape")) return;
      event.preventDefault();
      input.blur();
      opener.focus();
      const text = input.value.trim();
      if (event.key === "Enter" && text && text !== element.textContent) save(text);
    },
  });
  element.hidden = true;
  element.after(input);
  input.focus();
  input.select();
}

/**
 * @param {HTMLElement} form
 * @param {() => unknown} action
 */
export function onSubmit(form, action) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

/** @param {string} name */
export function avatar(name) {
  const hue = [...name].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 360, 0);
  const initials = name.match(/[A-Z]/g)?.join("");
  return h("span", { class: "avatar", "aria-hidden": "true", "--hue": hue }, initials);
}

/** @type {ReturnType<typeof setTimeout> | undefined} */
let toastTimer;

/** @param {unknown} news a sentence, or an error */
export function toast(news) {
  byId("toast").textContent = news instanceof Error ? news.message : String(news);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), 6000);
}
