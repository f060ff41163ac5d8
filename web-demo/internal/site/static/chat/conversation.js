// The open room's messages: a live window on the newest, which widens as the reader scrolls back.

import { avatar, byId, editInPlace, h, listOf, onSubmit, toast } from "../shared/dom.js";
import { live } from "../shared/panel.js";

/** @import { Collection } from "@tidewire/client" */
/** @import { start } from "../shared/app.js" */
/** @typedef {{_id: string, room: string, seq: number, author: string, text: string, at: Date, edited?: true}} Message */

const PAGE = 50;
const COUNT_TO = 40;
const COUNT_PAUSE_MS = 200;
const EDGE_PX = 60;

/**
 * @param {ReturnType<typeof start>} app
 * @returns {(room: string) => void} opens a room
 */
export function conversation({ db, me, write }) {
  /** @type {Collection<Message>} */
  const messages = db.collection("messages");
  const scroller = byId("scroller");
  const list = byId("messages");
  const draft = byId("draft", HTMLInputElement);
  const older = byId("older");
  const counter = byId("count", HTMLButtonElement);
  const showRows = listOf(list, row);

  let room = "";
  let limit = PAGE;
  let stop = () => {};
  /** Messages go out one at a time, so they keep the order in which they were typed. */
  let sending = Promise.resolve();

  function listen() {
    stop();
    older.hidden = true;
    stop = live(
      `Last ${limit} messages`,
      () => messages.where("room", "==", room).orderBy("seq", "desc").limit(limit),
      ({ docs }) => {
        list.dataset.empty = "No messages yet. Say hello, then open a second tab.";
        draft.disabled = counter.hidden = false;
        show(docs.toReversed(), docs.length === limit && docs.at(-1)?.seq !== 1);
      },
      (error) => {
        list.dataset.empty = "You are not a member of this room.";
        draft.disabled = counter.hidden = true;
        show([], false);
        if (error.code !== "forbidden") toast(error);
      },
    );
  }

  /**
   * @param {Message[]} docs oldest first
   * @param {boolean} more
   */
  function show(docs, more) {
    const following = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < EDGE_PX;
    const anchor = list.children[list.children.length >> 1];
    const top = anchor?.getBoundingClientRect().top ?? 0;
    older.hidden = !more;
    for (const [i, element] of showRows(docs).entries()) {
      element.classList.toggle("follows", docs[i]?.author === docs[i - 1]?.author);
    }
    if (following) scroller.scrollTop = scroller.scrollHeight;
    else if (anchor?.isConnected) scroller.scrollTop += anchor.getBoundingClientRect().top - top;
  }

  /** @param {Message} message */
  function row({ _id, author, text, at, edited }) {
    const body = h("span", { class: "text", dir: "auto" }, text);
    const time = at.toLocaleTimeString([], { timeStyle: "short" });
    const edit = () =>
      editInPlace(body, draft.maxLength, (text) => write(`PATCH /api/messages/${_id}`, { text }));
    const remove = () => write(`DELETE /api/messages/${_id}`);
    return h(
      "li",
      { tabindex: -1 }, // so that a tap shows its buttons
      avatar(author),
      h("p", { class: "byline" }, h("b", {}, author), h("time", {}, time)),
      h("p", { class: "body" }, body, edited && h("small", { class: "muted" }, " (edited)")),
      author === me &&
        h(
          "div",
          { class: "actions" },
          h("button", { class: "quiet", click: edit }, "Edit"),
          h("button", { class: "quiet", click: remove }, "Delete"),
        ),
    );
  }

  // A wider window, where a page read once would miss later edits and deletes.
  function showOlder() {
    if (older.hidden) return;
    limit += PAGE;
    listen();
  }
  older.addEventListener("click", showOlder);
  scroller.addEventListener("scroll", () => scroller.scrollTop < EDGE_PX && showOlder());

  onSubmit(byId("composer"), () => {
    const text = draft.value.trim();
    const route = `POST /api/rooms/${room}/messages`;
    if (!text) return;
    draft.value = "";
    scroller.scrollTop = scroller.scrollHeight;
    sending = sending.then(async () => {
      if (!(await write(route, { text }))) draft.value ||= text;
    });
  });

  counter.addEventListener("click", async () => {
    const route = `POST /api/rooms/${room}/messages`;
    counter.disabled = true;
    for (let n = 1; n <= COUNT_TO && (await write(route, { text: `${n} of ${COUNT_TO}` })); n++) {
      await new Promise((resolve) => setTimeout(resolve, COUNT_PAUSE_MS));
    }
    counter.disabled = false;
  });

  return (id) => {
    room = id;
    limit = PAGE;
    list.dataset.empty = "Loading…";
    show([], false);
    listen();
  };
}
