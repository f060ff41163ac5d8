// Chat: the list of rooms, and who is in the open one.

import { startTab } from "../shared/app.js";
import { avatar, byId, h, listOf, onSubmit } from "../shared/dom.js";
import { live } from "../shared/panel.js";
import { conversation } from "./conversation.js";

/** @import { Collection } from "@tidewire/client" */
/** @typedef {{_id: string, name: string, private: boolean, owner: string, members: string[]}} Room */

const app = await startTab();
const { db, me, write } = app;
/** @type {Collection<Room>} */
const rooms = db.collection("rooms");
/** @type {Collection<{_id: string, joined: Date}>} */
const guests = db.collection("guests");

/** @type {readonly Room[]} */
let visible = [];
/** @type {string[]} */
let everyone = [];
/** @type {{id: string, readable: boolean} | undefined} */
let opened;

const openRoom = conversation(app);
const roomId = () => location.hash.slice(1) || "general";
const memberPath = (/** @type {string} */ name) =>
  `/api/rooms/${roomId()}/members/${encodeURIComponent(name)}`;

const showRooms = listOf(byId("rooms"), (/** @type {Room} */ room) =>
  h("li", {}, h("a", { href: `#${room._id}`, class: room.private && "private" }, room.name)),
);

function render() {
  const id = roomId();
  const room = visible.find(({ _id }) => _id === id);
  const listed = visible.toSorted((a, b) => a.name.localeCompare(b.name));
  for (const [i, row] of showRooms(listed).entries()) {
    row.firstElementChild?.setAttribute("aria-current", String(listed[i] === room));
  }
  byId("room-name").textContent = room?.name ?? "Private room";
  byId("room-kind").textContent = room?.private ? "Private" : "Public";
  byId("room-kind").hidden = !room;
  byId("people").hidden = !room?.private;
  if (room?.private) showMembers(room);

  // Losing a room needs nothing from here: the gateway ends the query. Gaining one does.
  if (id !== opened?.id || (room && !opened.readable)) openRoom(id);
  opened = { id, readable: Boolean(room) };
}

/** @param {Room} room */
function showMembers(room) {
  /** @param {string} name */
  const chip = (name) =>
    h(
      "li",
      {},
      avatar(name),
      name,
      name !== room.owner &&
        (me === room.owner || me === name) &&
        h(
          "button",
          {
            class: "quiet",
            "aria-label": name === me ? "Leave the room" : `Remove ${name}`,
            click: () => write(`DELETE ${memberPath(name)}`),
          },
          "✕",
        ),
    );
  byId("members").replaceChildren(...room.members.map(chip));

  const others = everyone.filter((name) => !room.members.includes(name));
  const invitee = byId("invitee", HTMLSelectElement);
  const chosen = invitee.value;
  invitee.replaceChildren(
    new Option(others.length ? "Choose a guest" : "No other guests yet", ""),
    ...others.map((name) => new Option(name, name, false, name === chosen)),
  );
  byId("invite").hidden = me !== room.owner;
}

live(
  "Rooms I may see",
  () => rooms.orderBy("_id", "desc").limit(100),
  ({ docs }) => {
    visible = docs;
    render();
  },
);
live(
  "Newest guests",
  () => guests.orderBy("joined", "desc").limit(50),
  ({ docs }) => {
    everyone = docs.map((guest) => guest._id);
    if (opened) render();
  },
);
addEventListener("hashchange", render);

onSubmit(byId("invite"), () =>
  write(`PUT ${memberPath(byId("invitee", HTMLSelectElement).value)}`),
);

const dialog = byId("room-dialog", HTMLDialogElement);
byId("new-room").addEventListener("click", () => {
  byId("room-form", HTMLFormElement).reset();
  dialog.showModal();
});
byId("room-cancel").addEventListener("click", () => dialog.close());
onSubmit(byId("room-form"), async () => {
  dialog.close();
  const made = await write("POST /api/rooms", {
    name: byId("new-name", HTMLInputElement).value,
    private: byId("new-private", HTMLInputElement).checked,
  });
  if (!made) return;
  await db.sync();
  location.hash = made.id;
});
