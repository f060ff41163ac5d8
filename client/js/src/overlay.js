// What a result looks like once the writes that are still under way are laid over it.

import { encode } from "./values.js";

/** @import { Write } from "./outbox.js" */
/** @import { Change } from "./result.js" */
/** @import { Doc } from "./values.js" */

/**
 * The client does not evaluate filters or sorts, so the app restates those that its writes affect.
 * @template T
 * @typedef {object} ViewOptions
 * @property {(doc: T) => boolean} [filter] Whether a written document belongs in the result.
 * @property {(a: T, b: T) => number} [compare] The result's order. Without it, inserts go last.
 */

export class Overlay {
  #options;
  /** What the last call showed, by `_id`. @type {Map<string, Doc>} */
  #shown = new Map();
  /** @type {WeakMap<Doc, string>} */
  #keys = new WeakMap();

  /** @param {ViewOptions<any>} options */
  constructor(options) {
    this.#options = options;
  }

  /**
   * Laying a write over a result that already holds it changes nothing, so it does
   * not matter whether the change or the API's answer comes first.
   * @param {readonly Doc[]} base
   * @param {readonly Write[]} writes
   */
  apply(base, writes) {
    const byId = new Map(base.map((doc) => [this.#key(doc), doc]));
    /** @type {Set<string>} */
    const written = new Set();
    for (const { op, id, fields } of writes) {
      const key = encode(id);
      const old = byId.get(key);
      if (op === "delete") byId.delete(key);
      else if (old) byId.set(key, Object.freeze({ ...old, ...fields }));
      else if (op === "insert") byId.set(key, Object.freeze({ _id: id, ...fields }));
      written.add(key);
    }

    /** @type {Set<Doc>} */
    const pending = new Set();
    /** @type {Change<Doc>[]} */
    const changes = [];
    for (const [key, doc] of byId) {
      if (written.has(key) && this.#options.filter?.(doc) === false) {
        byId.delete(key);
        continue;
      }
      const last = this.#shown.get(key);
      const kept = last && (last === doc || encode(last) === encode(doc)) ? last : doc;
      byId.set(key, kept);
      if (written.has(key)) pending.add(kept);
      if (kept !== last) changes.push({ type: last ? "modified" : "added", doc: kept });
    }
    /** @type {Change<Doc>[]} */
    const removed = [];
    for (const [key, doc] of this.#shown) {
      if (!byId.has(key)) removed.push({ type: "removed", doc });
    }
    this.#shown = byId;

    const docs = [...byId.values()];
    if (this.#options.compare) docs.sort(this.#options.compare);
    return { docs: Object.freeze(docs), changes: removed.concat(changes), pending };
  }

  /** @param {Doc} doc */
  #key(doc) {
    const key = this.#keys.get(doc) ?? encode(doc._id);
    this.#keys.set(doc, key);
    return key;
  }
}
