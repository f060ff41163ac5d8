// The to-do list: a cached query under an outbox, so it reads and writes with no network.

import { indexedDBStore } from "@tidewire/client/indexeddb";
import { createOutbox } from "@tidewire/client/outbox";
import { start } from "../shared/app.js";
import { byId, editInPlace, h, listOf, onSubmit, toast } from "../shared/dom.js";
import { send, signIn } from "../shared/guest.js";
import { live } from "../shared/panel.js";

/** @import { Collection } from "@tidewire/client" */
/** @typedef {{_id: string, text: string, done?: boolean, order: number}} Todo */

const METHODS = { insert: "PUT", update: "PATCH", delete: "DELETE" };

// Two tabs stand in for two devices by keeping their storage apart.
const device = new URLSearchParams(location.search).get("device") === "2" ? 2 : 1;
const guest = await signIn(localStorage, `device${device}.v1`);
// A later run of the demo may give out the same name, but never the same session.
const store = indexedDBStore({ user: guest.name, name: `${device}.${guest.session.slice(-8)}` });
const secondTab = () => new URL(`/todo/?device=${3 - device}#pair=${guest.session}`, location.href);
const { db } = start(guest, { store, secondTab });
byId("second").textContent = "Open a second device ↗";

const outbox = createOutbox(db, {
  store,
  send: ({ op, id, fields, key }, { signal }) =>
    send(guest.session, `${METHODS[op]} /api/todos/${id}`, { body: fields, key, signal }),
  onRefused: async (_, answer) => toast(`An edit was undone. ${(await answer.json()).error}`),
  onError: toast,
});

/** No filter: the grant's `rows` keeps each guest to their own. @type {Collection<Todo>} */
const todos = db.collection("todos");
const draft = byId("draft", HTMLInputElement);
/** @type {(a: Todo, b: Todo) => number} */
const compare = (a, b) => a.order - b.order || a._id.localeCompare(b._id);

const showTodos = listOf(byId("todos"), (/** @type {Todo} */ { _id, text, done }) => {
  const label = h("label", { for: _id, class: "text", dir: "auto" }, text);
  const change = () => outbox.update("todos", _id, { done: !done });
  const edit = () =>
    editInPlace(label, draft.maxLength, (text) => outbox.update("todos", _id, { text }));
  const remove = () => outbox.delete("todos", _id);
  return h(
    "li",
    {},
    h("input", { id: _id, type: "checkbox", checked: done, change }),
    label,
    h("button", { class: "quiet", "aria-label": `Edit ${text}`, click: edit }, "Edit"),
    h("button", { class: "quiet", "aria-label": `Delete ${text}`, click: remove }, "✕"),
  );
});

live(
  "My to-dos",
  () => outbox.view(todos, { compare }),
  ({ docs, pending }) => {
    const rows = showTodos(docs);
    for (const [i, doc] of docs.entries()) rows[i]?.classList.toggle("pending", pending.has(doc));
    const left = docs.filter((todo) => !todo.done).length;
    byId("left").textContent = `Device ${device} · ${left} of ${docs.length} left`;
    draft.disabled = false;
  },
);

outbox.onPending(({ length }) => {
  const saved = byId("saved");
  saved.textContent = length ? `${length} to send` : "All saved";
  saved.classList.toggle("warn", length > 0);
  saved.hidden = false;
});

onSubmit(byId("add"), () => {
  const text = draft.value.trim();
  if (text) outbox.insert("todos", { _id: crypto.randomUUID(), text, order: Date.now() });
  draft.value = "";
});

navigator.serviceWorker?.register("/todo/worker.js").catch(() => {
  toast("This browser did not store the page, so it will not reload offline.");
});
