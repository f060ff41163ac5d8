// A real WebSocket with a view of its traffic, and the faults of a bad network.

import { WebSocket } from "ws";

/** @import { Doc } from "../../src/index.js" */

export class Tap {
  /** @type {Doc[]} */
  sent = [];
  /** @type {Doc[]} */
  received = [];
  bytes = 0;
  /** @type {WebSocket[]} */
  sockets = [];
  /**
   * The socket breaks just after the first message for which this is true.
   * @type {((message: Doc) => boolean) | undefined}
   */
  cutAfter;
  /** @type {WeakSet<WebSocket>} */
  #deaf = new WeakSet();

  get WebSocket() {
    const open = (/** @type {string} */ url) => this.#open(url);
    return class {
      /** @param {string} url */
      constructor(url) {
        const { send, close, addEventListener } = open(url);
        this.send = send;
        this.close = close;
        this.addEventListener = addEventListener;
      }
    };
  }

  cut() {
    this.sockets.at(-1)?.terminate();
  }

  /** The current socket stays open, and nothing more comes out of it. */
  silence() {
    this.#deaf.add(/** @type {WebSocket} */ (this.sockets.at(-1)));
  }

  /** @param {string} type */
  all(type) {
    return [...this.sent, ...this.received].filter((message) => message.type === type);
  }

  forget() {
    this.sent = [];
    this.received = [];
    this.bytes = 0;
  }

  /** @param {string} url */
  #open(url) {
    const socket = new WebSocket(url);
    this.sockets.push(socket);
    return {
      /** @param {string} text */
      send: (text) => {
        this.sent.push(JSON.parse(text));
        this.bytes += Buffer.byteLength(text);
        socket.send(text);
      },
      close: () => socket.close(),
      /**
       * @param {any} type
       * @param {(event: any) => void} listener
       */
      addEventListener: (type, listener) =>
        socket.addEventListener(type, (event) => {
          if (type !== "message") listener(event);
          else if (!this.#deaf.has(socket)) listener({ data: this.#pass(socket, event.data) });
        }),
    };
  }

  /**
   * @param {WebSocket} socket
   * @param {string} frame
   */
  #pass(socket, frame) {
    this.bytes += Buffer.byteLength(frame);
    const lines = [];
    for (const line of frame.split("\n").filter(Boolean)) {
      const message = JSON.parse(line);
      this.received.push(message);
      lines.push(line);
      if (this.cutAfter?.(message)) {
        this.cutAfter = undefined;
        this.#deaf.add(socket);
        socket.terminate();
        break;
      }
    }
    return lines.join("\n");
  }
}
