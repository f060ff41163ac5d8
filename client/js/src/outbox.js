// The outbox entry point: a lasting queue of writes for the app's own API, shown
// in queries until the gateway has delivered the real thing.

import { backoff } from "./backoff.js";
import { inTime } from "./cache.js";
import { notify, reporter, TidewireError } from "./errors.js";
import { Overlay } from "./overlay.js";
import { decode, encode } from "./values.js";

/** @import { Client } from "./client.js" */
/** @import { Snapshot } from "./live.js" */
/** @import { ViewOptions } from "./overlay.js" */
/** @import { Query } from "./query.js" */
/** @import { Doc } from "./values.js" */

/**
 * @typedef {object} Write
 * @property {string} key The idempotency key: the same on every retry, reload and tab.
 * @property {"insert" | "update" | "delete"} op
 * @property {string} collection
 * @property {any} id The document's `_id`.
 * @property {Doc} fields The top-level fields to set. Empty for a delete.
 */

/**
 * Where one user's unsent writes last between page loads. Each write is an opaque string.
 * @typedef {object} OutboxStore
 * @property {() => Promise<string[]>} loadWrites In the order in which they were added.
 * @property {(write: string) => Promise<void>} addWrite
 * @property {(write: string) => Promise<void>} removeWrite
 */

/**
 * @template {{status: number}} [A=Response] the API's answer
 * @typedef {object} OutboxOptions
 * @property {(write: Write, options: {signal: AbortSignal}) => Promise<A>} send Calls the app's
 *   API, usually with `fetch`. A 2xx status accepts the write, and a 4xx other than 401, 408,
 *   425 and 429 refuses it. Any other status, or an exception, means "try again".
 * @property {OutboxStore} [store] Without one, unsent writes end with the page.
 * @property {(write: Write, answer: A) => void} [onRefused] The write has been rolled back.
 * @property {(error: unknown) => void} [onError] Gets store failures, exceptions from listeners,
 *   and refusals if there is no `onRefused`. The default logs.
 */

/**
 * `pending` holds those of `docs` that an unconfirmed write has touched.
 * @template [T=Doc]
 * @typedef {Snapshot<T> & {pending: ReadonlySet<T>}} ViewSnapshot
 */

/**
 * @template [T=Doc]
 * @typedef {object} View
 * @property {(
 *   next: (snapshot: ViewSnapshot<T>) => void,
 *   error?: (error: TidewireError) => void,
 * ) => () => void} onSnapshot
 * @property {(other: unknown) => boolean} isEqual
 */

/** @typedef {OutboxQueue} Outbox */
/** @typedef {{write: Write, text: string, saved?: Promise<void>, accepted: boolean}} Entry */

const FORMAT = 1;
const MAX_WRITES = 10_000;
const SEND_TIMEOUT_MS = 30_000;
const PASSING_STATUSES = [401, 408, 425, 429];

/**
 * Starts an outbox, which lasts until the client closes.
 * @template {{status: number}} A
 * @param {Client} client
 * @param {OutboxOptions<A>} options
 * @returns {Outbox}
 */
export function createOutbox(client, options) {
  return new OutboxQueue(client, options);
}

class OutboxQueue {
  #client;
  #options;
  #report;
  /** Oldest first. @type {Entry[]} */
  #entries = [];
  /** @type {Set<() => void>} */
  #listeners = new Set();
  /** @type {WeakMap<object, Query<any, any>>} */
  #views = new WeakMap();
  /** Settles once the writes of earlier page loads are in. */
  #restored;
  /** Ends the sender's wait. */
  #wake = () => {};
  #sending = new AbortController();
  #confirming = false;

  /**
   * @param {Client} client
   * @param {OutboxOptions<any>} options
   */
  constructor(client, options) {
    if (typeof options.send !== "function") throw new TypeError("an outbox needs a send function");
    this.#client = client;
    this.#options = options;
    this.#report = reporter(options.onError);
    this.#restored = this.#restore();
    client.onState(({ status }) => {
      if (status === "closed") this.#sending.abort();
      this.#wake();
    });
    this.#run();
  }

  /**
   * Queues a new document. The app chooses its `_id`, so that later writes can name it.
   * @param {string} collection
   * @param {{_id: unknown} & Doc} doc
   */
  insert(collection, { _id, ...fields }) {
    return this.#add("insert", collection, _id, fields);
  }

  /**
   * Queues new values for top-level fields.
   * @param {string} collection
   * @param {unknown} id
   * @param {Doc} fields
   */
  update(collection, id, fields) {
    return this.#add("update", collection, id, fields);
  }

  /**
   * @param {string} collection
   * @param {unknown} id
   */
  delete(collection, id) {
    return this.#add("delete", collection, id, {});
  }

  /**
   * Calls `listener` with the unconfirmed writes now, and whenever they change.
   * @param {(writes: readonly Write[]) => void} listener
   * @returns {() => void} stops listening
   */
  onPending(listener) {
    const tell = () => notify(listener, this.#writes(), this.#report);
    this.#listeners.add(tell);
    tell();
    return () => void this.#listeners.delete(tell);
  }

  /**
   * A query's result with this outbox's writes laid over it. Not for groups.
   * @template T
   * @param {Query<any, T>} query
   * @param {ViewOptions<T>} [options]
   * @returns {View<T>}
   */
  view(query, options = {}) {
    /** @type {View<T>} */
    const view = {
      isEqual: (other) => query.isEqual(this.#views.get(/** @type {object} */ (other))),
      onSnapshot: (next, error) => this.#listen(query, new Overlay(options), next, error),
    };
    this.#views.set(view, query);
    return view;
  }

  /**
   * @param {Query<any, any>} query
   * @param {Overlay} overlay
   * @param {(snapshot: ViewSnapshot<any>) => void} next
   * @param {(error: TidewireError) => void} [error]
   */
  #listen(query, overlay, next, error = this.#report) {
    /** @type {Snapshot<Doc> | undefined} */
    let base;
    let restored = false;
    const show = () => {
      if (!base || !restored || !this.#listeners.has(show)) return;
      const writes = this.#writes().filter((write) => write.collection === query.collection);
      next({ ...overlay.apply(base.docs, writes), fromCache: base.fromCache });
    };
    this.#listeners.add(show);
    const stop = query.onSnapshot(
      (snapshot) => {
        base = snapshot;
        show();
      },
      (cause) => {
        this.#listeners.delete(show);
        error(cause);
      },
    );
    // Showing the cache before the stored writes would flicker.
    this.#restored.then(() => {
      restored = true;
      notify(show, undefined, this.#report);
    });
    return () => {
      this.#listeners.delete(show);
      stop();
    };
  }

  /**
   * @param {Write["op"]} op
   * @param {string} collection
   * @param {unknown} id
   * @param {Doc} fields
   * @returns {Promise<void>} resolves once the write is stored, or the failure has been reported
   */
  #add(op, collection, id, fields) {
    if (this.#client.state.status === "closed") {
      throw new TidewireError("closed", "the client was closed");
    }
    if (this.#entries.length >= MAX_WRITES) {
      throw new TidewireError(
        "limit_exceeded",
        `${MAX_WRITES} writes are waiting: reconnect first`,
      );
    }
    const words = crypto.getRandomValues(new Uint32Array(4));
    const key = Array.from(words, (word) => word.toString(16).padStart(8, "0")).join("");
    const text = encode({ format: FORMAT, write: { key, op, collection, id, fields } });
    const saved = this.#stored((store) => store.addWrite(text)).then(() => {});
    this.#entries.push({ write: decode(text).write, text, saved, accepted: false });
    this.#changed();
    this.#wake();
    return saved;
  }

  async #restore() {
    const texts = await this.#stored((store) => store.loadWrites());
    const known = new Set(this.#entries.map((entry) => entry.text));
    /** @type {Entry[]} */
    const entries = [];
    for (const text of texts ?? []) {
      try {
        const { format, write } = decode(text);
        if (format !== FORMAT) throw new Error(`unknown format ${format}`);
        if (!write.key || write.id === undefined) throw new Error("damaged write");
        if (!known.has(text)) entries.push({ write, text, accepted: false });
      } catch (cause) {
        // It stays in the store, where a newer version of the app may yet send it.
        this.#report(new TidewireError("store", "a stored write could not be read", { cause }));
      }
    }
    if (entries.length === 0) return;
    this.#entries = entries.concat(this.#entries);
    this.#changed();
  }

  /** Sends one write at a time, so that the API sees them in order. */
  async #run() {
    await this.#restored;
    let failures = 0;
    while (this.#client.state.status !== "closed") {
      const entry = this.#entries.find(({ accepted }) => !accepted);
      if (!entry || this.#client.state.status === "offline") await this.#wait();
      else if (await this.#deliver(entry)) failures = 0;
      else await this.#wait(backoff(failures++));
    }
  }

  /**
   * @param {Entry} entry
   * @returns {Promise<boolean>} whether the API has decided
   */
  async #deliver(entry) {
    await entry.saved;
    const answer = await this.#send(entry.write).catch(() => undefined);
    const status = answer?.status ?? 0;
    if (status >= 200 && status < 300) {
      entry.accepted = true;
      this.#confirm();
      return true;
    }
    if (status < 400 || status >= 500 || PASSING_STATUSES.includes(status)) return false;

    await this.#drop([entry]);
    const { onRefused } = this.#options;
    if (onRefused) notify((write) => onRefused(write, answer), entry.write, this.#report);
    else this.#report(new TidewireError("refused", `the API refused a write with ${status}`));
    return true;
  }

  /** @param {Write} write */
  async #send(write) {
    const { status } = this.#client.state;
    if (status === "closed" || status === "offline") return undefined;
    const sending = new AbortController();
    this.#sending = sending;
    const timer = setTimeout(() => sending.abort(), SEND_TIMEOUT_MS);
    // Raced, so that a `send` which ignores its signal cannot hold up the queue.
    const aborted = new Promise((resolve) => sending.signal.addEventListener("abort", resolve));
    try {
      return await Promise.race([this.#options.send(write, { signal: sending.signal }), aborted]);
    } finally {
      clearTimeout(timer);
    }
  }

  /** Drops accepted writes once the queries show them. One `sync` covers all accepted before it. */
  async #confirm() {
    if (this.#confirming) return;
    this.#confirming = true;
    for (;;) {
      const accepted = this.#entries.filter((entry) => entry.accepted);
      if (accepted.length === 0) break;
      try {
        await this.#client.sync();
      } catch (error) {
        // They stay in the store, and the next page load sends them again.
        if (this.#client.state.status !== "closed") this.#report(error);
        break;
      }
      await this.#drop(accepted);
    }
    this.#confirming = false;
  }

  /** @param {Entry[]} entries */
  async #drop(entries) {
    // Oldest first: a reload in between must not lay an old write over a newer one's result.
    for (const { text } of entries) await this.#stored((store) => store.removeWrite(text));
    const dropped = new Set(entries);
    this.#entries = this.#entries.filter((entry) => !dropped.has(entry));
    this.#changed();
  }

  /** @param {number} [ms] without it, until something happens */
  #wait(ms) {
    return new Promise((resolve) => {
      if (this.#client.state.status === "closed") return resolve(undefined);
      const timer = ms === undefined ? undefined : setTimeout(resolve, ms);
      this.#wake = () => resolve(clearTimeout(timer));
    });
  }

  /**
   * @template T
   * @param {(store: OutboxStore) => Promise<T>} action
   */
  async #stored(action) {
    try {
      return this.#options.store && (await inTime(action(this.#options.store)));
    } catch (cause) {
      const message = "the outbox's store failed, so unsent writes may not survive a reload";
      this.#report(new TidewireError("store", message, { cause }));
      return undefined;
    }
  }

  #writes() {
    return this.#entries.map((entry) => entry.write);
  }

  #changed() {
    for (const listener of [...this.#listeners]) notify(listener, undefined, this.#report);
  }
}
