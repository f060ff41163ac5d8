import assert from "node:assert/strict";
import { test } from "node:test";
import { deployShared } from "./support/deployment.js";
import { becomes, times } from "./support/wait.js";

/** @import { Feed } from "../src/index.js" */

const stack = deployShared();

/**
 * Reads some events and leaves the loop, which closes the feed.
 * @template E
 * @param {Feed<E>} feed
 * @param {number} count
 */
async function take(feed, count) {
  const events = [];
  for await (const event of feed) if (events.push(event) === count) break;
  return events;
}

test("a feed yields the events that its pipeline passes, across a reconnect", async (t) => {
  const { db, tap } = stack.client(t);
  const feed = db.collection("orders").watch({
    fullDocument: "updateLookup",
    pipeline: [{ $match: { "updateDescription.updatedFields.n": { $lte: 10 } } }],
  });
  await feed.ready;
  const at = new Date(1000);
  await stack.insert("orders", { _id: 1, n: 50, at });
  tap.cutAfter = ({ type }) => type === "events";
  for (const n of [10, 20, 5]) await stack.set("orders", { _id: 1 }, { n });

  assert.deepEqual(
    (await take(feed, 2)).map((event) => event.fullDocument),
    [10, 5].map((n) => ({ _id: 1, n, at })),
  );
  assert.equal(tap.sockets.length, 2);
  await becomes(() => tap.all("unsubscribed").length, 1);
});

test("a feed's token never passes an unread event", async (t) => {
  const orders = stack.client(t).db.collection("orders");
  const first = orders.watch();
  await first.ready;
  await stack.insert("orders", { _id: 0 });
  const documents = [{ _id: 1 }, { _id: 2 }];
  await stack.call("transact", { commands: [{ insert: "orders", documents }] });
  await stack.insert("orders", { _id: 3 });

  /** @type {(string | undefined)[]} */
  const tokens = [];
  for await (const _ of first) if (tokens.push(first.token) === 3) break;
  const next = [];
  for (const resume of tokens) {
    next.push((await take(orders.watch({ resume }), 1))[0]?.documentKey?._id);
  }
  // Stopping within the transaction replays it from its start.
  assert.deepEqual(next, [1, 1, 3]);
});

test("a socket that breaks within a commit repeats none of its events", async (t) => {
  const { db, tap } = stack.client(t);
  const feed = db.collection("orders").watch();
  await feed.ready;
  tap.cutAfter = (message) => message.more;
  const documents = times(100, (i) => ({ _id: i, text: "x".repeat(10_000) }));
  await stack.call("transact", { commands: [{ insert: "orders", documents }] });

  assert.deepEqual(
    (await take(feed, 100)).map((event) => event.documentKey?._id),
    times(100, (i) => i),
  );
  assert.equal(tap.sockets.length, 2);
});

test("a feed that is not read stops buffering, holds up no query, and loses nothing", async (t) => {
  const { db, tap } = stack.client(t);
  const feed = db.collection("orders").watch();
  await feed.ready;
  for (let i = 0; i < 12; i++) await stack.insert("orders", { _id: i, text: "x".repeat(500_000) });
  await becomes(() => tap.all("unsubscribed").length, 1);
  assert.deepEqual((await db.collection("items").get()).docs, []);
  await stack.insert("orders", { _id: 12 });

  assert.deepEqual(
    (await take(feed, 13)).map((event) => event.documentKey?._id),
    times(13, (i) => i),
  );
  assert.equal(tap.all("watch").length, 2);
});

test("startAt begins in the past", async (t) => {
  const startAt = new Date(Date.now() - 1000);
  await stack.insert("orders", { _id: "past" });
  const pipeline = [{ $match: { "documentKey._id": "past" } }];
  const feed = stack.client(t).db.collection("orders").watch({ startAt, pipeline });
  assert.equal((await take(feed, 1))[0]?.operationType, "insert");
});

test("the schema feed tells of collections", async (t) => {
  const feed = stack.client(t).db.watchSchema();
  await feed.ready;
  await stack.write({ create: "scratch" });
  await stack.write({ drop: "scratch" });
  assert.deepEqual(
    (await take(feed, 2)).map(({ operationType, ns }) => `${operationType} ${ns.coll}`),
    ["create scratch", "drop scratch"],
  );
});

test("an error is thrown into the loop, and closing ends a loop that waits", async (t) => {
  const { db } = stack.client(t);
  const orders = db.collection("orders");
  await assert.rejects(take(db.collection("items").watch(), 1), { code: "forbidden" });
  await assert.rejects(orders.watch({ resume: "forged" }).ready, { code: "bad_token" });

  const [closed, orphaned] = [orders.watch(), orders.watch()];
  const loops = Promise.all([take(closed, 1), take(orphaned, 1)]);
  await orphaned.ready;
  closed.close();
  db.close();
  assert.deepEqual(await loops, [[], []]);
});
