// Compiled and never run: what the declarations must accept, and must refuse.

import type { Client, ObjectId, Query, Snapshot } from "@tidewire/client";
import type { Outbox } from "@tidewire/client/outbox";
import { useLiveQuery } from "@tidewire/client/react";

type Same<A, B> =
  (<X>() => X extends A ? 1 : 2) extends <X>() => X extends B ? 1 : 2 ? true : false;
type Post = { _id: ObjectId; title: string; votes: number; tags: string[]; by: { name: string } };

export async function useTypes(db: Client, outbox: Outbox) {
  const posts = db.collection<Post>("posts");
  const top: Query<Post> = posts
    .where("votes", ">", 10)
    .where("tags", "array-contains", "go")
    .where("title", "in", ["a", "b"])
    .where("by.name", "==", "ann")
    .orderBy("votes", "desc");
  const hooked = useLiveQuery(top);
  const viewed = useLiveQuery(outbox.view(top, { filter: (post) => post.votes > 10 }));
  true satisfies Same<typeof hooked.docs, readonly Post[]>;
  true satisfies Same<typeof viewed.pending, ReadonlySet<Post> | undefined>;

  const titles = await posts.select("title").orderBy("votes").get();
  true satisfies Same<typeof titles, Snapshot<Pick<Post, "_id" | "title">>>;
  const totals = await posts.group<{ _id: string; n: number }>({ _id: "$by.name" }).get();
  true satisfies Same<(typeof totals.docs)[0]["n"], number>;
  for await (const event of posts.watch()) {
    true satisfies Same<typeof event.fullDocument, Post | null | undefined>;
  }

  // @ts-expect-error: no such field
  posts.where("titel", "==", "a");
  // @ts-expect-error: votes is a number
  posts.where("votes", "==", "ten");
  // @ts-expect-error: a hex string is not an ObjectId
  posts.where("_id", "==", "65a1b2c3d4e5f60718293a4b");
  // @ts-expect-error: "in" takes a list
  posts.where("title", "in", "a");
  // @ts-expect-error: not selected
  titles.docs[0].votes;
  // @ts-expect-error: a feed takes a pipeline, not a query
  top.watch();
}
