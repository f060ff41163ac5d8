// Chess: the lobby, and one game. A game is a single document that players and spectators follow.

import { startTab } from "../shared/app.js";
import { avatar, byId, h, listOf, toast } from "../shared/dom.js";
import { live } from "../shared/panel.js";
import { createBoard, thumbnail, whiteToMove } from "./board.js";

/** @import { Collection } from "@tidewire/client" */

/**
 * @typedef {object} Game
 * @property {string} _id
 * @property {string} white
 * @property {string} black Empty until someone joins.
 * @property {string} drawOffer Who offers one.
 * @property {Date} created
 * @property {string} fen
 * @property {string[]} legal
 * @property {string} last
 * @property {string[]} moves
 * @property {boolean} check
 * @property {"" | "1-0" | "0-1" | "1/2-1/2"} result
 * @property {string} reason
 */

const RESULTS = { "1-0": "White wins", "0-1": "Black wins", "1/2-1/2": "Draw" };

const { db, me, write } = await startTab();
/** @type {Collection<Game>} */
const games = db.collection("games");
let stop = () => {};
let ply = 0;

const gameId = () => location.hash.slice(1);
const act = (/** @type {string} */ action, /** @type {unknown} */ body = undefined) =>
  write(`POST /api/games/${gameId()}/${action}`, body);
const showBoard = createBoard(byId("board"), (move) => act("moves", { move, ply }));
const showLobby = listOf(byId("games"), lobbyCard);

function route() {
  const id = gameId();
  stop();
  byId("game").hidden = true;
  byId("lobby").hidden = Boolean(id);
  stop = id
    ? live(
        "This game",
        () => games.where("_id", "==", id),
        ({ docs: [game] }) => {
          if (game) return showGame(game);
          toast("That game is gone.");
          location.replace("#");
        },
      )
    : live(
        "Newest games",
        () => games.orderBy("created", "desc").limit(24).omit("legal", "moves"),
        ({ docs }) => showLobby(docs),
      );
}

/** @param {Omit<Game, "legal" | "moves">} game */
function lobbyCard({ _id, white, black, fen, result }) {
  const mine = me === white || me === black;
  const enter = async () => {
    if (!mine && !black) await write(`POST /api/games/${_id}/join`);
    location.hash = _id;
  };
  const state = result ? RESULTS[result] : black ? "Playing" : "Open seat";
  const label = mine ? "Open" : black ? "Watch" : "Join";
  return h(
    "li",
    { class: "card" },
    thumbnail(fen),
    h("p", {}, h("b", {}, white), h("br"), black ? `vs ${black}` : "seeks an opponent"),
    h("span", { class: black ? "tag" : "tag warn" }, state),
    h("button", { class: label === "Join" && "primary", click: enter }, label),
  );
}

/** @param {Game} game */
function showGame(game) {
  const { white, black, result, drawOffer } = game;
  const underway = Boolean(black) && !result;
  const playing = underway && (me === white || me === black);
  const mover = underway ? (whiteToMove(game.fen) ? white : black) : undefined;
  const flipped = me === black;
  ply = game.moves.length;

  byId("game").hidden = false;
  showBoard({ ...game, flipped, legal: mover === me ? game.legal : [] });
  showSeat(byId(flipped ? "far" : "near"), white, "White", mover);
  showSeat(byId(flipped ? "near" : "far"), black, "Black", mover);
  showMoves(game.moves);
  [byId("verdict").textContent, byId("hint").textContent] = describe(game, mover);

  byId("join").hidden = Boolean(black) || me === white;
  byId("cancel").hidden = Boolean(black) || me !== white;
  byId("draw").hidden = byId("resign").hidden = !playing;
  byId("draw").textContent = drawOffer && drawOffer !== me ? "Accept draw" : "Offer draw";
  byId("draw", HTMLButtonElement).disabled = drawOffer === me;
}

/**
 * @param {Game} game
 * @param {string | undefined} mover
 * @returns {[string, string]} a headline, and a line under it
 */
function describe({ white, black, result, reason, check, drawOffer, moves }, mover) {
  if (result) return [RESULTS[result], `By ${reason}.`];
  if (!black)
    return ["Waiting for Black", me === white ? "Open a second tab to take the seat." : ""];
  const turn = mover === me ? "Your move" : `${mover === white ? "White" : "Black"} to move`;
  const notes = [
    me !== white && me !== black && "You are watching.",
    moves.length > 0 && `Last move: ${moves.at(-1)}.`,
    check && "Check!",
    drawOffer && `${drawOffer} offers a draw.`,
  ];
  return [turn, notes.filter(Boolean).join(" ")];
}

/**
 * @param {HTMLElement} seat
 * @param {string} name
 * @param {string} colour
 * @param {string | undefined} mover
 */
function showSeat(seat, name, colour, mover) {
  seat.replaceChildren(
    avatar(name),
    h("b", {}, name || "Empty seat"),
    h("span", { class: "muted" }, name === me ? `${colour} · you` : colour),
    name === mover ? h("span", { class: "tag" }, "To move") : "",
  );
}

/** @param {string[]} moves */
function showMoves(moves) {
  const list = byId("moves");
  const pairs = Array.from({ length: Math.ceil(moves.length / 2) }, (_, i) =>
    h("li", {}, ...moves.slice(2 * i, 2 * i + 2).map((move) => h("span", {}, move))),
  );
  list.replaceChildren(...pairs);
  list.scrollTop = list.scrollHeight;
}

byId("new-game").addEventListener("click", async () => {
  const made = await write("POST /api/games");
  if (!made) return;
  // Until this instance has seen the write, the game would look gone.
  await db.sync();
  location.hash = made.id;
});
byId("join").addEventListener("click", () => act("join"));
byId("cancel").addEventListener("click", () => write(`DELETE /api/games/${gameId()}`));
byId("draw").addEventListener("click", () => act("draw"));
byId("resign").addEventListener("click", () => byId("resignation", HTMLDialogElement).showModal());
byId("resign-now").addEventListener("click", () => act("resign"));
addEventListener("hashchange", route);
route();
