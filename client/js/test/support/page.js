// A small app on the unbundled sources, which browser tests drive.

import { connect } from "../../src/index.js";
import { indexedDBStore } from "../../src/indexeddb.js";
import { createOutbox } from "../../src/outbox.js";

/** @import { Doc, Snapshot } from "../../src/index.js" */

/**
 * @typedef {object} Settings
 * @property {string[]} url
 * @property {string} user
 * @property {string} jwt
 * @property {boolean} [offline]
 * @property {string} [collection]
 * @property {Doc} [filter]
 * @property {number} [maxQueries]
 */

/** @param {Settings} settings */
export function start({ url, user, jwt, offline, collection = "todos", filter, maxQueries }) {
  /** @type {string[]} */
  const errors = [];
  /** @type {Doc[]} */
  const received = [];
  /** @type {Snapshot[]} */
  const snapshots = [];
  const onError = (/** @type {any} */ error) => errors.push(error.code ?? String(error));

  class Tapped extends WebSocket {
    /** @param {string} address */
    constructor(address) {
      super(address);
      this.addEventListener("message", ({ data }) => {
        for (const line of data.split("\n")) if (line) received.push(JSON.parse(line));
      });
    }
  }

  const store = indexedDBStore({ user, ...(maxQueries && { maxQueries }) });
  const db = connect({ url, getToken: () => jwt, store, onError, WebSocket: Tapped });
  if (offline) db.goOffline();
  const outbox = createOutbox(db, { store, onError, send: (write) => Object(window).send(write) });
  const all = db.collection(collection);
  outbox.view(filter ? all.where(filter) : all).onSnapshot((s) => snapshots.push(s), onError);
  return { db, store, outbox, errors, received, snapshots };
}

/**
 * Works on a user's database behind the store's back.
 * @param {string} user
 * @param {(stores: Record<"results" | "rows" | "writes", IDBObjectStore>) => IDBRequest | undefined} work
 * @returns {Promise<any>} the result of the request that `work` returns
 */
export function inDatabase(user, work) {
  return new Promise((resolve, reject) => {
    const opening = indexedDB.open(JSON.stringify(["tidewire", user]));
    opening.onerror = reject;
    opening.onsuccess = () => {
      const transaction = opening.result.transaction(["results", "rows", "writes"], "readwrite");
      const request = work({
        results: transaction.objectStore("results"),
        rows: transaction.objectStore("rows"),
        writes: transaction.objectStore("writes"),
      });
      transaction.oncomplete = () => resolve(request?.result);
      transaction.onabort = reject;
      opening.result.close();
    };
  });
}

Object.assign(window, { start, inDatabase });
