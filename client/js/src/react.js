// The React entry point.

import { useMemo, useState, useSyncExternalStore } from "react";

/** @import { TidewireError } from "./errors.js" */

/**
 * A query, or an outbox's view of one.
 * @template S its snapshots
 * @typedef {object} Source
 * @property {(next: (snapshot: S) => void, error: (error: TidewireError) => void) => () => void} onSnapshot
 * @property {(other: unknown) => boolean} isEqual
 */

/**
 * The latest snapshot's fields, once there is one.
 * @template {{docs: readonly unknown[]}} S
 * @typedef {Partial<S> & {
 *   docs: S["docs"],
 *   fromCache: boolean,
 *   loading: boolean,
 *   error: TidewireError | undefined,
 * }} LiveResult
 */

const IDLE = { docs: Object.freeze([]), fromCache: false, loading: false, error: undefined };
const LOADING = { ...IDLE, loading: true };

/**
 * Renders with a query's live result. The query may be built anew in each render.
 * @template {{docs: readonly unknown[]}} S
 * @param {Source<S> | null | undefined} query nothing, to listen to nothing
 * @returns {LiveResult<S>}
 */
export function useLiveQuery(query) {
  const [held, hold] = useState(query);
  const same = query ? query.isEqual(held) : !held;
  if (!same) hold(query);
  const source = same ? held : query;
  const { subscribe, current, initial } = useMemo(() => track(source), [source]);
  return /** @type {LiveResult<S>} */ (useSyncExternalStore(subscribe, current, initial));
}

/**
 * Starts nothing until React subscribes, so a render that is thrown away leaks nothing.
 * @template {object} S
 * @param {Source<S> | null | undefined} source
 */
function track(source) {
  const first = source ? LOADING : IDLE;
  /** @type {object} */
  let result = first;
  return {
    initial: () => first,
    current: () => result,
    /** @param {() => void} render */
    subscribe(render) {
      /** @param {object} fields */
      const show = (fields) => {
        result = { ...IDLE, ...fields };
        render();
      };
      const stop = source?.onSnapshot(show, (error) => show({ error }));
      return () => stop?.();
    },
  };
}
