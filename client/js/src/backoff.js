// The one retry schedule, shared by connections, subscriptions and the outbox.

const FIRST_MS = 200;
const LONGEST_MS = 15_000;

/**
 * How long to wait before a retry. The wait is spread over its whole range, so
 * that the clients of a stopped instance do not all come back together.
 * @param {number} failures in a row before this one
 */
export function backoff(failures) {
  return Math.random() * Math.min(LONGEST_MS, FIRST_MS * 2 ** failures);
}
