// The service worker: it keeps a copy of the site's files, for a reload with no network.
// The data is not its business; the client keeps that in IndexedDB.

/**
 * The part of a worker's scope in use. TypeScript's own cannot be loaded beside the DOM's.
 * @typedef {object} WorkerEvent
 * @property {Request} request
 * @property {(work: Promise<unknown>) => void} waitUntil
 * @property {(response: Promise<Response>) => void} respondWith
 */
/** @type {(type: string, listener: (event: WorkerEvent) => void) => void} */
const on = /** @type {any} */ (self).addEventListener.bind(self);

const CACHE = "tidewire-demo-v1";

on("install", (event) => event.waitUntil(storeSite()));

on("fetch", (event) => {
  if (event.request.method === "GET") event.respondWith(networkOrCopy(event.request));
});

async function storeSite() {
  const files = await (await fetch("/files.json")).json();
  await (await caches.open(CACHE)).addAll(files);
}

/**
 * The network goes first, so a newer build of the demo is never hidden by the copy.
 * @param {Request} request
 */
async function networkOrCopy(request) {
  const cache = await caches.open(CACHE);
  const { pathname } = new URL(request.url);
  try {
    const response = await fetch(request);
    if (response.ok) await cache.put(pathname, response.clone());
    return response;
  } catch {
    return (await cache.match(pathname)) ?? Response.error();
  }
}
