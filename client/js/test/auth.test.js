import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { test } from "node:test";
import { deployShared, sign } from "./support/deployment.js";
import { memoryStore } from "./support/memory-store.js";
import { becomes, record } from "./support/wait.js";

const stack = deployShared();

/** @param {string} jwt */
const expiry = (jwt) =>
  JSON.parse(Buffer.from(jwt.split(".")[1] ?? "", "base64url").toString()).exp * 1000;

test("a phone that sleeps past its JWT's expiry gets a new JWT, then the document", async (t) => {
  const phone = fork(new URL("support/sleeper.js", import.meta.url), [...stack.urls, "3"]);
  t.after(() => phone.kill("SIGKILL"));
  /** @type {{jwt?: string, ids?: number[]}[]} */
  const log = [];
  phone.on("message", (message) => log.push(Object(message)));
  await becomes(() => log.some(({ ids }) => ids), true);

  phone.kill("SIGSTOP");
  // No JWT that the phone has signed outlives this one.
  const lapsed = expiry(sign("ann", 4));
  await becomes(() => Date.now() > lapsed, true);
  await stack.insert("todos", { _id: 1, owner: "ann" });
  log.length = 0;
  phone.kill("SIGCONT");

  await becomes(() => log.some(({ ids }) => ids?.[0] === 1), true);
  const before = log.slice(
    0,
    log.findIndex(({ ids }) => ids?.[0] === 1),
  );
  assert(before.some(({ jwt }) => jwt && expiry(jwt) > lapsed));
});

test("the JWT is refreshed before it expires, on the same socket", async (t) => {
  /** @type {boolean[]} */
  const asked = [];
  const { db, tap } = stack.client(t, {
    getToken({ refresh }) {
      asked.push(refresh);
      return sign("ann", refresh ? 3600 : 12);
    },
  });
  const todos = record(db.collection("todos"));
  await becomes(() => tap.all("authed").length, 2);
  await stack.insert("todos", { _id: 1, owner: "ann" });
  await todos.shows(1);
  assert.deepEqual([asked, tap.sockets.length], [[false, true], 1]);
});

test("on waking, a JWT whose refresh was slept through is refreshed at once", async (t) => {
  const { db, tap } = stack.client(t);
  await db.sync();
  const later = Date.now() + 3590_000;
  t.mock.method(Date, "now", () => later);
  db.goOnline();
  await becomes(() => tap.all("authed").length, 2);
  assert.equal(tap.sockets.length, 1);
});

test("a cached JWT that is expired or refused is replaced", async (t) => {
  for (const cached of [sign("ann", -3600), `${sign("ann")}x`]) {
    const { db, errors } = stack.client(t, {
      getToken: ({ refresh }) => (refresh ? sign("ann") : cached),
    });
    await record(db.collection("todos")).live();
    assert.deepEqual(errors, []);
  }
});

test("a getToken that fails or hangs is tried again", async (t) => {
  const answers = [() => Promise.reject(new Error("no network")), () => new Promise(() => {})];
  const { db } = stack.client(t, {
    timeoutMs: 1000,
    getToken: () => answers.shift()?.() ?? sign("ann"),
  });
  /** @type {unknown[]} */
  const causes = [];
  db.onState(({ error }) => error && causes.push(String(error.cause)));
  await record(db.collection("todos")).live();
  assert.equal(causes[0], "Error: no network");
});

test("a JWT that is refused twice closes the client, and everyone is told", async (t) => {
  const { db, tap, errors } = stack.client(t, { getToken: () => "forged" });
  const todos = record(db.collection("todos"));
  await assert.rejects(db.collection("todos").get(), { code: "unauthenticated" });
  assert.equal(db.state.status, "closed");
  assert.deepEqual([errors, todos.errors], [[db.state.error], [db.state.error]]);
  assert.equal(tap.sockets.length, 2);
});

test("an oversized JWT closes the client and does not loop", async (t) => {
  const { db } = stack.client(t, { getToken: () => "x".repeat(300_000) });
  await becomes(() => db.state.status, "closed");
});

test("no JWT is anonymous", async (t) => {
  const { db } = stack.client(t, { getToken: () => null });
  await record(db.collection("items")).live();
  await assert.rejects(db.collection("todos").get(), { code: "forbidden" });
});

test("one user's documents never reach another's store or result", async (t) => {
  await stack.insert("todos", { _id: 1, owner: "ann" }, { _id: 2, owner: "bob" });
  const store = memoryStore("bob");
  const misfiled = record(stack.client(t, { store }).db.collection("todos"));
  await becomes(() => misfiled.errors[0]?.code, "wrong_user");
  assert.equal(store.results.size, 0);

  let user = "ann";
  const { db, tap } = stack.client(t, { getToken: () => sign(user) });
  const todos = record(db.collection("todos"));
  await todos.shows(1);
  user = "bob";
  tap.cut();
  await becomes(() => todos.errors[0]?.code, "wrong_user");
  assert.deepEqual(todos.changes(), ["added 1"]);
});
