// The panel beside each demo: the connection, its controls, and the queries in use.

import { byId, h, toast } from "./dom.js";

/** @import { Client, State, TidewireError } from "@tidewire/client" */
/** @import { Guest } from "./guest.js" */

const HISTORY_LINES = 5;

/**
 * @param {Client} db
 * @param {Guest["instances"]} instances
 * @param {() => URL} secondTab
 * @param {(name: string) => Promise<unknown>} restart
 */
export function showConnection(db, instances, secondTab, restart) {
  const stop = byId("stop", HTMLButtonElement);
  const current = () => instances.find(({ url }) => url === db.state.url);

  const render = () => {
    const { status, stale } = db.state;
    const text = describe(db.state, current()?.name);
    if (text !== byId("status").textContent) record(text);
    byId("status").textContent = text;
    byId("status").dataset.state = stale ? "stale" : status;
    byId("offline").textContent = status === "offline" ? "Go online" : "Go offline";
    stop.disabled = status !== "connected";
    byId("instances").replaceChildren(
      ...instances
        .toSorted((a, b) => a.name.localeCompare(b.name))
        .map(({ name, url }) =>
          h(
            "li",
            { "aria-current": String(url === db.state.url) },
            h("b", {}, `Instance ${name}`),
            h("small", {}, new URL(url).host),
          ),
        ),
    );
    const link = secondTab();
    link.searchParams.set("instance", instances.find((i) => i !== current())?.name ?? "");
    byId("second", HTMLAnchorElement).href = link.href;
  };
  db.onState(render);
  addEventListener("hashchange", render);
  addEventListener("online", render);
  addEventListener("offline", render);

  byId("offline").addEventListener("click", () => {
    if (db.state.status === "offline") db.goOnline();
    else db.goOffline();
  });
  stop.addEventListener("click", () => {
    const name = current()?.name;
    if (!name) return;
    record(`Asked ${name} to stop for a few seconds`);
    restart(name);
  });
}

/**
 * @param {State} state
 * @param {string} [instance]
 */
function describe({ status, stale }, instance) {
  if (status === "connected") return `${stale ? "Stale" : "Live"} on instance ${instance}`;
  if (status === "closed") return "Closed: reload the page";
  return status === "offline" || !navigator.onLine ? "Offline" : "Connecting…";
}

/** @param {string} text */
function record(text) {
  const time = new Date().toLocaleTimeString([], { hourCycle: "h23" });
  byId("history").append(h("li", {}, h("time", {}, time), text));
  if (byId("history").children.length > HISTORY_LINES) byId("history").firstElementChild?.remove();
}

/**
 * Listens to a query and lists it in the panel. The panel prints the source of `build`, so what
 * it shows is what runs.
 * @template {{docs: readonly unknown[], fromCache: boolean}} S
 * @param {string} title
 * @param {() => {onSnapshot(next: (snapshot: S) => void, error: (error: TidewireError) => void): () => void}} build
 * @param {(snapshot: S) => void} next
 * @param {(error: TidewireError) => void} [error]
 * @returns {() => void} stops listening
 */
export function live(title, build, next, error = toast) {
  const state = h("span", {}, "loading");
  const figure = h("figure", {}, h("figcaption", {}, title, state), h("pre", {}, ...source(build)));
  byId("queries").append(figure);
  const stop = build().onSnapshot(
    (snapshot) => {
      const { docs, fromCache } = snapshot;
      const rows = `${docs.length} ${docs.length === 1 ? "row" : "rows"}`;
      state.textContent = `${rows} · ${fromCache ? "cached" : "live"}`;
      next(snapshot);
    },
    (cause) => {
      state.textContent = cause.code;
      error(cause);
    },
  );
  return () => {
    stop();
    figure.remove();
  };
}

/**
 * An arrow function's body, one call or group field to a line, with its strings marked.
 * @param {() => unknown} build
 */
function source(build) {
  return String(build)
    .replace(/^\(\) =>\s*/, "")
    .replace(/\s*\n\s*(\.?)/g, (_, dot) => dot || " ")
    .replace(/, }/g, " }")
    .replace(/(?<=\.group\(\{) (.*) (?=\}\))/, (_, fields) => `\n${oneToALine(fields)}\n`)
    .replace(/\)\./g, ")\n  .")
    .split(/("[^"]*")/)
    .map((part, i) => (i % 2 ? h("i", {}, part) : part));
}

/** @param {string} fields an object's members, split at the commas that no inner object holds */
function oneToALine(fields) {
  return `  ${fields.replace(/, (?![^{]*\})/g, ",\n  ")}`;
}
