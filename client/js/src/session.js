// Requests that outlive a connection. The session gives each an id, sends it
// again after a reconnect or a passing error, and joins multi-part commits.

import { backoff } from "./backoff.js";
import { Connection } from "./connection.js";
import { TidewireError } from "./errors.js";

/** @import { Options } from "./client.js" */
/** @import { Gateway, Message, State } from "./connection.js" */
/** @import { Report } from "./errors.js" */

/**
 * @typedef {object} Request
 * @property {(gateway: Gateway) => string} encode The message as of now, without its id.
 * @property {(message: Message) => void} receive Gets whole commits only.
 * @property {(error: TidewireError) => void} fail The request is over, and has been removed.
 * @property {() => void} [interrupt] Messages have stopped until the request is sent again.
 */

/**
 * @typedef {object} Slot
 * @property {string | undefined} id Set while the gateway holds the request.
 * @property {any[][]} parts Of a commit whose token has not come yet.
 * @property {number} failures
 * @property {ReturnType<typeof setTimeout>} [timer]
 */

export class Session {
  /** @type {Map<Request, Slot>} */
  #slots = new Map();
  /** @type {Map<string, Request>} */
  #byId = new Map();
  // Ids are never used twice, so a message that was under way at an unsubscribe finds no one.
  #lastId = 0;

  /**
   * @param {Options} options
   * @param {Report} report
   * @param {(state: State) => void} onState
   */
  constructor(options, report, onState) {
    this.report = report;
    this.connection = new Connection(options, {
      report,
      message: (message) => this.#receive(message),
      state: (state) => {
        this.#follow();
        onState(state);
      },
    });
  }

  /** @param {Request} request */
  add(request) {
    /** @type {Slot} */
    const slot = { id: undefined, parts: [], failures: 0 };
    this.#slots.set(request, slot);
    // Later, so that the caller is never called back before it has returned.
    queueMicrotask(() => this.#send(request));
  }

  /**
   * @param {Request} request
   * @param {boolean} [ended] The gateway has let go of it already.
   */
  remove(request, ended = false) {
    const slot = this.#slots.get(request);
    if (!slot) return;
    if (slot.id && !ended) this.connection.send(`{"type":"unsubscribe","id":"${slot.id}"}`);
    this.#release(slot);
    this.#slots.delete(request);
  }

  #follow() {
    for (const [request, slot] of [...this.#slots]) {
      if (!this.connection.gateway) this.#interrupt(request, slot);
      this.#send(request);
    }
  }

  /** @param {Request} request */
  #send(request) {
    const slot = this.#slots.get(request);
    const { gateway, state } = this.connection;
    if (!slot || slot.id) return;
    if (state.status === "closed") {
      this.#fail(request, state.error ?? new TidewireError("closed", "the client was closed"));
    }
    if (!gateway) return;

    const id = (++this.#lastId).toString(36);
    const text = `{"id":"${id}",${request.encode(gateway).slice(1)}`;
    const size = byteLength(text);
    // The gateway would close the socket, and again after every reconnect.
    if (size > gateway.messageBytes) {
      const cause = `the request has ${size} bytes, over the limit of ${gateway.messageBytes}`;
      this.#fail(request, new TidewireError("too_large", `${cause}: split the query`));
      return;
    }
    clearTimeout(slot.timer);
    slot.id = id;
    this.#byId.set(id, request);
    this.connection.send(text);
  }

  /** @param {Message} message */
  #receive(message) {
    const request = this.#byId.get(message.id ?? "");
    const slot = request && this.#slots.get(request);
    if (!slot) return;
    switch (message.type) {
      case "error":
        if (message.retry) {
          this.#interrupt(request, slot);
          if (!this.#slots.has(request)) return;
          slot.timer = setTimeout(() => this.#send(request), backoff(slot.failures++));
        } else {
          this.#fail(request, new TidewireError(message.code, message.message));
        }
        return;
      case "changes":
      case "events":
        slot.parts.push(message[message.type]);
        if (message.more) return;
        message[message.type] = slot.parts.flat();
        slot.parts = [];
        break;
      case "reset":
      case "syncing":
        slot.parts = [];
        break;
      case "ready":
        slot.failures = 0;
        break;
    }
    request.receive(message);
  }

  /**
   * @param {Request} request
   * @param {Slot} slot
   */
  #interrupt(request, slot) {
    this.#release(slot);
    request.interrupt?.();
  }

  /**
   * @param {Request} request
   * @param {TidewireError} error
   */
  #fail(request, error) {
    this.remove(request, true);
    request.fail(error);
  }

  /** @param {Slot} slot */
  #release(slot) {
    clearTimeout(slot.timer);
    this.#byId.delete(slot.id ?? "");
    slot.id = undefined;
    slot.parts = [];
  }
}

/** @param {string} text */
export function byteLength(text) {
  return new TextEncoder().encode(text).length;
}

/**
 * Adds fields to an encoded request, leaving out those that are undefined.
 * @param {string} request
 * @param {Record<string, unknown>} fields
 */
export function withFields(request, fields) {
  const members = JSON.stringify(fields).slice(1);
  return members === "}" ? request : `${request.slice(0, -1)},${members}`;
}
