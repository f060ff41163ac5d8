import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { deploy } from "./support/deployment.js";
import { memoryStore } from "./support/memory-store.js";
import { byId, record, times } from "./support/wait.js";

/** @import { Deployment } from "./support/deployment.js" */

const kilobyte = () => randomBytes(750).toString("base64url");

/**
 * The instance restarts too, or its memory would still have the history.
 * @param {Deployment} stack
 */
async function loseHistory(stack) {
  await stack.call("stop", { instance: 0 });
  await stack.call("roll-oplog");
  await stack.call("start", { instance: 0 });
}

test("beyond the oplog, a 1% change to 10,000 documents costs at most 3% of a snapshot", async (t) => {
  const stack = await deploy(t, { ownMongo: true });
  await stack.call("stop", { instance: 0 });
  await stack.insert("items", ...times(10_000, (i) => ({ _id: i, text: kilobyte() })));
  await stack.call("start", { instance: 0 });
  const store = memoryStore("ann");
  const before = stack.client(t, { store });
  record(before.db.collection("items"));
  await before.db.sync();
  before.db.close();

  await stack.set("items", { _id: { $lt: 80 } }, { text: kilobyte() });
  await stack.delete("items", { _id: { $gte: 9990 } });
  await stack.insert("items", ...times(10, (i) => ({ _id: 10_000 + i, text: kilobyte() })));
  await loseHistory(stack);

  const { db, tap } = stack.client(t, { store });
  const items = record(db.collection("items"));
  await items.live();
  const resumed = tap.bytes;
  assert.equal(tap.all("digest_wanted")[0]?.reason, "history_lost");
  assert.deepEqual(byId(items.last().docs), await stack.find("items"));
  assert.equal(items.last().changes.length, 100);

  tap.forget();
  await db.collection("items").get();
  const share = resumed / tap.bytes;
  t.diagnostic(`${resumed} bytes against ${tap.bytes}: ${(100 * share).toFixed(2)}%`);
  assert(share <= 0.03);
});

test("a digest covers live changes, survives a broken socket, and is left out if too large", async (t) => {
  const stack = await deploy(t, { ownMongo: true, limits: { message_bytes: 4096 } });
  await stack.insert("items", ...times(600, (i) => ({ _id: i })));
  const { db, tap } = stack.client(t);
  const few = record(db.collection("items").where("_id", "<", 10));
  const many = record(db.collection("items").where("_id", ">=", 10));
  await db.sync();
  await stack.set("items", { _id: 1 }, { seen: "live" });
  await db.sync();

  db.goOffline();
  await stack.set("items", { _id: { $in: [2, 20] } }, { seen: "later" });
  await stack.delete("items", { _id: { $in: [3, 30] } });
  await loseHistory(stack);
  tap.cutAfter = ({ type }) => type === "keep";
  db.goOnline();
  await db.sync();

  assert.deepEqual(byId([...few.last().docs, ...many.last().docs]), await stack.find("items"));
  const { id } = tap.all("keep")[1] ?? assert.fail("no second keep");
  assert.deepEqual(
    tap.all("snapshot").flatMap((message) => (message.id === id ? message.docs : [])),
    [{ _id: 2, seen: "later" }],
  );
  assert.deepEqual(tap.all("error"), []);
});
