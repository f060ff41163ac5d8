// The IndexedDB entry point: one database for each user, holding cached results
// and the outbox's writes.

/** @import { SavedResult, Store } from "./cache.js" */
/** @import { OutboxStore } from "./outbox.js" */

/**
 * What `results` holds for a query. Its documents are records of their own in
 * `rows`, under [slot, id], so that a change rewrites only those that differ.
 * @typedef {object} Head
 * @property {string} query
 * @property {number} slot A short stand-in for the query in the keys of its rows.
 * @property {number} revision Random, and new with each save.
 * @property {number} savedAt
 * @property {number} format
 * @property {string} token
 * @property {number[]} ids Of its rows, in the result's order.
 */

/** @typedef {{revision: number, ids: Map<string, number>}} Layout Where a result's rows were put. */

const SCHEMA_VERSION = 1;

/**
 * Opens a user's store, for `connect` and for `createOutbox`.
 * @param {object} options
 * @param {string} options.user The JWT's `sub`, or "" for an anonymous client.
 * @param {string} [options.name] Keeps deployments apart on one origin.
 * @param {number} [options.maxQueries] Past this many results, the one saved longest ago goes.
 * @returns {Store & OutboxStore}
 */
export function indexedDBStore({ user, name = "tidewire", maxQueries = 200 }) {
  if (typeof user !== "string") throw new TypeError('a store needs a user: the JWT\'s sub, or ""');
  if (!(maxQueries >= 1)) throw new TypeError("maxQueries must be at least 1");
  const databaseName = JSON.stringify([name, user]);
  const opened = open(databaseName);
  // Each method reports the failure to its own caller.
  opened.catch(() => {});
  /** @type {WeakMap<SavedResult, Layout>} */
  const layouts = new WeakMap();

  /**
   * @template T
   * @param {string[]} names
   * @param {IDBTransactionMode} mode
   * @param {(transaction: IDBTransaction) => Promise<T>} work
   */
  async function transact(names, mode, work) {
    const transaction = (await opened).transaction(names, mode);
    const finished = new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
    const worked = work(transaction).catch((error) => {
      // Otherwise the requests made before the exception would commit.
      if (!transaction.error) transaction.abort();
      throw error;
    });
    return (await Promise.all([worked, finished]))[0];
  }

  return {
    user,

    load: (query) =>
      transact(["results", "rows"], "readonly", async (transaction) => {
        const head = await readHead(transaction, query);
        if (!head) return undefined;
        /** @type {{id: number, text: string}[]} */
        const records = await answer(transaction.objectStore("rows").getAll(rowsOf(head.slot)));
        const texts = new Map(records.map(({ id, text }) => [id, text]));
        const ids = new Map(head.ids.map((id) => [texts.get(id) ?? "", id]));
        if (ids.has("") || ids.size !== head.ids.length) throw new Error("rows are missing");
        const result = { format: head.format, token: head.token, rows: [...ids.keys()] };
        layouts.set(result, { revision: head.revision, ids });
        return result;
      }),

    save: (query, result, previous) =>
      transact(["results", "rows"], "readwrite", async (transaction) => {
        const head = await readHead(transaction, query);
        const known = previous && layouts.get(previous);
        // If another tab has saved since, a difference would mix two results: write it whole.
        const base = known?.revision === head?.revision ? known : undefined;
        const slot = (base && head?.slot) ?? randomId();
        if (head && !base) erase(transaction, head);
        const ids = writeRows(transaction, slot, result.rows, base?.ids ?? new Map());
        const { format, token } = result;
        const revision = randomId();
        /** @type {Head} */
        const next = {
          query,
          slot,
          revision,
          savedAt: Date.now(),
          format,
          token,
          ids: [...ids.values()],
        };
        transaction.objectStore("results").put(next);
        if (!head) await evict(transaction, maxQueries);
        layouts.set(result, { revision, ids });
      }),

    remove: (query) =>
      transact(["results", "rows"], "readwrite", async (transaction) => {
        const head = await readHead(transaction, query);
        if (head) erase(transaction, head);
      }),

    async clear() {
      await answer(indexedDB.deleteDatabase(databaseName));
    },

    loadWrites: () =>
      transact(["writes"], "readonly", async (transaction) => {
        const records = await answer(transaction.objectStore("writes").getAll());
        return records.map((record) => record.text);
      }),

    addWrite: (text) =>
      transact(["writes"], "readwrite", async (transaction) => {
        transaction.objectStore("writes").add({ text });
      }),

    removeWrite: (text) =>
      transact(["writes"], "readwrite", async (transaction) => {
        const writes = transaction.objectStore("writes");
        const key = await answer(writes.index("text").getKey(text));
        if (key !== undefined) writes.delete(key);
      }),
  };
}

/** @param {string} name */
async function open(name) {
  const request = indexedDB.open(name, SCHEMA_VERSION);
  request.onupgradeneeded = () => {
    const created = request.result;
    created.createObjectStore("results", { keyPath: "query" }).createIndex("savedAt", "savedAt");
    created.createObjectStore("rows", { keyPath: ["slot", "id"] });
    created.createObjectStore("writes", { autoIncrement: true }).createIndex("text", "text");
  };
  const database = await answer(request);
  // It is never reopened: after a sign-out in one tab, another must not put the data back.
  database.onversionchange = () => database.close();
  return database;
}

/**
 * Makes a slot hold exactly `texts`, and returns their ids in that order.
 * @param {IDBTransaction} transaction
 * @param {number} slot
 * @param {string[]} texts
 * @param {Map<string, number>} held what the slot holds now
 */
function writeRows(transaction, slot, texts, held) {
  const rows = transaction.objectStore("rows");
  let lastId = 0;
  for (const id of held.values()) lastId = Math.max(lastId, id);
  /** @type {Map<string, number>} */
  const ids = new Map();
  for (const text of texts) {
    const id = held.get(text) ?? ++lastId;
    if (!held.has(text)) rows.put({ slot, id, text });
    ids.set(text, id);
  }
  for (const [text, id] of held) {
    if (!ids.has(text)) rows.delete([slot, id]);
  }
  return ids;
}

/**
 * @param {IDBTransaction} transaction
 * @param {number} keep
 */
async function evict(transaction, keep) {
  const results = transaction.objectStore("results");
  const excess = (await answer(results.count())) - keep;
  if (excess <= 0) return;
  for (const head of await answer(results.index("savedAt").getAll(null, excess))) {
    erase(transaction, head);
  }
}

/**
 * @param {IDBTransaction} transaction
 * @param {Head} head
 */
function erase(transaction, head) {
  transaction.objectStore("results").delete(head.query);
  // A damaged head must still be replaceable.
  if (Number.isFinite(head.slot)) transaction.objectStore("rows").delete(rowsOf(head.slot));
}

/**
 * @param {IDBTransaction} transaction
 * @param {string} query
 * @returns {Promise<Head | undefined>}
 */
function readHead(transaction, query) {
  return answer(transaction.objectStore("results").get(query));
}

/** @param {number} slot */
function rowsOf(slot) {
  return IDBKeyRange.bound([slot, 0], [slot, Infinity]);
}

function randomId() {
  return Math.floor(Math.random() * Number.MAX_SAFE_INTEGER);
}

/**
 * @template T
 * @param {IDBRequest<T>} request
 * @returns {Promise<T>}
 */
function answer(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
