// A store as an app would write one over a key-value API: strings in, strings out.

/** @import { Store } from "../../src/index.js" */
/** @import { OutboxStore } from "../../src/outbox.js" */

/**
 * @param {string} user
 * @returns {Store & OutboxStore & {results: Map<string, string>, writes: Set<string>}}
 */
export function memoryStore(user) {
  /** @type {Map<string, string>} */
  const results = new Map();
  /** @type {Set<string>} */
  const writes = new Set();
  return {
    user,
    results,
    writes,
    load: async (query) => JSON.parse(results.get(query) ?? "null") ?? undefined,
    save: async (query, result) => void results.set(query, JSON.stringify(result)),
    remove: async (query) => void results.delete(query),
    async clear() {
      results.clear();
      writes.clear();
    },
    loadWrites: async () => [...writes],
    addWrite: async (write) => void writes.add(write),
    removeWrite: async (write) => void writes.delete(write),
  };
}
