// Draws positions and turns clicks, drags and keys into moves. It knows no rules: each game
// document lists its legal moves.

import { byId, h, svg } from "../shared/dom.js";

/**
 * @typedef {object} Position
 * @property {string} fen
 * @property {readonly string[]} legal The moves that this viewer may make, such as e7e8q.
 * @property {string} last
 * @property {boolean} check
 * @property {boolean} flipped Black is at the bottom.
 */

/** @type {Record<string, string>} */
const NAMES = { p: "pawn", n: "knight", b: "bishop", r: "rook", q: "queen", k: "king" };
/** @type {Record<string, [number, number]>} */
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
/** From a8 to h1, as a FEN lists them. */
const SQUARES = [..."87654321"].flatMap((rank) => [..."abcdefgh"].map((file) => file + rank));

const colourOf = (/** @type {string} */ letter) => (letter < "a" ? "white" : "black");
const shadeOf = (/** @type {number} */ i) => ((i + (i >> 3)) % 2 ? "square dark" : "square");
export const whiteToMove = (/** @type {string} */ fen) => fen.includes(" w ");

/**
 * One letter for each square, or "" where it is empty.
 * @param {string} fen
 */
function lettersOf(fen) {
  const placement = fen.slice(0, fen.indexOf(" ")).replaceAll("/", "");
  return [...placement].flatMap((c) => (Number(c) ? Array(Number(c)).fill("") : c));
}

/** @param {string} letter */
function piece(letter) {
  const shape = svg("use", { href: `/chess/pieces.svg#${letter.toLowerCase()}` });
  return svg("svg", { class: `piece ${colourOf(letter)}`, "aria-hidden": "true" }, shape);
}

/** @param {string} fen */
export function thumbnail(fen) {
  const squares = lettersOf(fen).map((letter, i) =>
    h("span", { class: shadeOf(i) }, letter && piece(letter)),
  );
  return h("div", { class: "board" }, ...squares);
}

/**
 * @param {HTMLElement} element
 * @param {(move: string) => void} play
 * @returns {(position: Position) => void} shows a position
 */
export function createBoard(element, play) {
  /** @type {Position} */
  let position = { fen: "", legal: [], last: "", check: false, flipped: false };
  let selected = "";
  const squares = () => (position.flipped ? SQUARES.toReversed() : SQUARES);
  const movesTo = (/** @type {string} */ square) =>
    selected ? position.legal.filter((move) => move.startsWith(selected + square)) : [];

  const cells = SQUARES.map((_, i) =>
    h("button", {
      class: shadeOf(i),
      tabindex: i === 52 ? 0 : -1,
      click: () => choose(i),
      keydown: (event) => onKey(event, i),
      focus: () => {
        for (const [j, cell] of cells.entries()) cell.tabIndex = i === j ? 0 : -1;
      },
      dragstart: (/** @type {DragEvent} */ event) => {
        event.dataTransfer?.setData("text/plain", "");
        selected = "";
        choose(i);
      },
      dragover: (event) => event.preventDefault(),
      drop: (event) => {
        event.preventDefault();
        choose(i);
      },
    }),
  );
  element.append(...cells);

  /** @param {number} i */
  async function choose(i) {
    const square = squares()[i] ?? "";
    const moves = movesTo(square);
    const movable = position.legal.some((move) => move.startsWith(square));
    selected = movable && square !== selected ? square : "";
    draw();
    const move = moves.length > 1 ? await askPromotion(moves, whiteToMove(position.fen)) : moves[0];
    if (move) play(move);
  }

  /**
   * @param {KeyboardEvent} event
   * @param {number} i
   */
  function onKey(event, i) {
    if (event.key === "Escape") {
      selected = "";
      draw();
    }
    const step = STEPS[event.key];
    if (!step) return;
    event.preventDefault();
    const column = (i % 8) + step[0];
    if (column >= 0 && column < 8) cells[i + step[0] + 8 * step[1]]?.focus();
  }

  function draw() {
    const letters = lettersOf(position.fen);
    const king = whiteToMove(position.fen) ? "K" : "k";
    for (const [i, cell] of cells.entries()) {
      const square = squares()[i] ?? "";
      const letter = letters[SQUARES.indexOf(square)];
      const target = movesTo(square).length > 0;
      // Left alone when unchanged: replacing a piece would end its drag.
      if (cell.dataset.piece !== letter) {
        cell.replaceChildren(letter && h("span", { draggable: "true" }, piece(letter)));
      }
      Object.assign(cell.dataset, {
        square,
        piece: letter,
        file: i >= 56 ? square[0] : "",
        rank: i % 8 === 0 ? square[1] : "",
      });
      const holds = letter && `${colourOf(letter)} ${NAMES[letter.toLowerCase()]}`;
      cell.ariaLabel = [square, holds, target && "legal move"].filter(Boolean).join(", ");
      cell.ariaPressed = String(square === selected);
      cell.classList.toggle("target", target);
      cell.classList.toggle("last", position.last.includes(square));
      cell.classList.toggle("check", position.check && letter === king);
    }
  }

  return (next) => {
    if (next.fen !== position.fen) selected = "";
    position = next;
    draw();
  };
}

/**
 * @param {string[]} moves the same step, to each kind of piece
 * @param {boolean} white
 * @returns {Promise<string>} the chosen move, or "" for none
 */
function askPromotion(moves, white) {
  const dialog = byId("promotion", HTMLDialogElement);
  byId("choices").replaceChildren(
    ...[..."qrbn"].map((kind) =>
      h(
        "button",
        { value: moves.find((move) => move.endsWith(kind)), "aria-label": NAMES[kind] },
        piece(white ? kind.toUpperCase() : kind),
      ),
    ),
  );
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true });
  });
}
