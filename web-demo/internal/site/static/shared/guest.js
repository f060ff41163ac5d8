// Who this tab is, and how it calls the demo's write API.

/**
 * @typedef {object} Guest
 * @property {string} name
 * @property {string} session Proves the name to the write API.
 * @property {{name: string, url: string}[]} instances In the order in which to try them.
 */

/**
 * Sends one request, such as "POST /api/games".
 * @param {string} session
 * @param {string} route
 * @param {{body?: unknown, key?: string, signal?: AbortSignal}} [options]
 */
export function send(session, route, { body, key = crypto.randomUUID(), signal } = {}) {
  const [method, path = ""] = route.split(" ");
  return fetch(path, {
    method,
    signal,
    headers: {
      Authorization: `Bearer ${session}`,
      "Content-Type": "application/json",
      "Idempotency-Key": key,
    },
    body: JSON.stringify(body),
  });
}

/**
 * Sends one request and returns its answer, or throws the API's reason.
 * @param {string} session
 * @param {string} route
 * @param {unknown} [body]
 */
export async function call(session, route, body) {
  const response = await send(session, route, { body }).catch((cause) => {
    throw new Error("The demo does not answer. Is it still running?", { cause });
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/**
 * Returns the guest saved under `key`, or the one that a pairing link names, or a new one.
 * @param {Storage} storage
 * @param {string} key
 * @returns {Promise<Guest>}
 */
export async function signIn(storage, key) {
  /** @type {Guest | null} */
  const saved = JSON.parse(storage.getItem(key) ?? "null");
  const url = new URL(location.href);
  const paired = url.hash.match(/^#pair=([\w.-]+)$/)?.[1];
  const preferred = url.searchParams.get("instance");
  url.searchParams.delete("instance");
  if (paired) url.hash = "";
  history.replaceState(null, "", url);

  const session = paired ?? saved?.session;
  const known = session ? await send(session, "POST /api/token").catch(() => null) : undefined;
  if (known === null && saved) return saved; // offline

  /** @type {Omit<Guest, "instances">} */
  const who =
    session && known?.ok
      ? { name: (await known.json()).name, session }
      : await call("", "POST /api/guests");
  /** @type {Guest["instances"]} */
  const instances =
    who.session === saved?.session ? saved.instances : await call("", "POST /api/visits");
  instances.sort((a, b) => Number(b.name === preferred) - Number(a.name === preferred));
  const guest = { ...who, instances };
  storage.setItem(key, JSON.stringify(guest));
  return guest;
}
