// Package referee applies the rules of chess to a stored game. It does no I/O.
package referee

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/corentings/chess/v2"
)

// ErrIllegal means that the rules do not allow a move.
var ErrIllegal = errors.New("illegal move")

// The results of a finished game, as PGN writes them.
const (
	WhiteWon = string(chess.WhiteWon)
	BlackWon = string(chess.BlackWon)
	Drawn    = string(chess.Draw)
)

// Board is a game's state. It lists the legal moves, so that pages need not know the rules.
type Board struct {
	FEN    string   `bson:"fen"`
	Legal  []string `bson:"legal"` // in UCI notation: e2e4, e7e8q
	Last   string   `bson:"last"`  // in UCI notation
	Moves  []string `bson:"moves"` // in algebraic notation: Nf3, O-O
	Check  bool     `bson:"check"`
	Result string   `bson:"result"` // empty until the game ends
	Reason string   `bson:"reason"`
	// Seen holds the positions since the last capture or pawn move: no earlier one can recur.
	Seen []string `bson:"seen"`
}

var reasons = map[chess.Method]string{
	chess.Checkmate:            "checkmate",
	chess.Stalemate:            "stalemate",
	chess.InsufficientMaterial: "insufficient material",
}

// rules serialises the use of package chess, which parses positions in global buffers.
var rules sync.Mutex

// Start returns the board before the first move.
func Start() Board {
	rules.Lock()
	defer rules.Unlock()
	b := Board{Moves: []string{}}
	b.show(chess.StartingPosition())
	return b
}

// WhiteToMove reports whose turn it is.
func (b *Board) WhiteToMove() bool { return strings.Contains(b.FEN, " w ") }

// Play makes a move given in UCI notation. Threefold repetition and the fifty-move rule end the
// game without a claim, which also bounds its length.
func (b *Board) Play(uci string) error {
	rules.Lock()
	defer rules.Unlock()
	setup, err := chess.FEN(b.FEN)
	if err != nil {
		return fmt.Errorf("read the stored position: %w", err)
	}
	game := chess.NewGame(setup)
	if b.Result != "" || !slices.ContainsFunc(game.ValidMoves(), func(m chess.Move) bool { return m.String() == uci }) {
		return ErrIllegal
	}
	// Decoded afresh: among ValidMoves, every promotion is tagged as check if the queen's is.
	move, err := chess.UCINotation{}.Decode(game.Position(), uci)
	if err != nil {
		return fmt.Errorf("read %s: %w", uci, err)
	}
	algebraic := chess.AlgebraicNotation{}.Encode(game.Position(), move)
	if err := game.Move(move, nil); err != nil {
		return fmt.Errorf("play %s: %w", uci, err)
	}
	b.Last, b.Moves, b.Check = uci, append(b.Moves, algebraic), move.HasTag(chess.Check)
	occurrences := b.show(game.Position())

	switch {
	case reasons[game.Method()] != "":
		b.End(game.Outcome().String(), reasons[game.Method()])
	case occurrences >= 3:
		b.End(Drawn, "threefold repetition")
	case slices.Contains(game.EligibleDraws(), chess.FiftyMoveRule):
		b.End(Drawn, "the fifty-move rule")
	}
	return nil
}

// End finishes the game.
func (b *Board) End(result, reason string) {
	b.Result, b.Reason, b.Legal = result, reason, []string{}
}

// show puts pos on the board and returns how often it has stood there.
func (b *Board) show(pos *chess.Position) (occurrences int) {
	b.FEN, b.Legal = pos.String(), []string{}
	// Pieces, turn and castling rights. The FEN names an en passant square after every double
	// step, but that makes a position different only if the capture can be played.
	traits := strings.Fields(b.FEN)[:3]
	for _, move := range pos.ValidMoves() {
		b.Legal = append(b.Legal, move.String())
		if move.HasTag(chess.EnPassant) {
			traits = append(traits, move.String())
		}
	}
	if pos.HalfMoveClock() == 0 {
		b.Seen = nil
	}
	key := strings.Join(traits, " ")
	b.Seen = append(b.Seen, key)
	for _, seen := range b.Seen {
		if seen == key {
			occurrences++
		}
	}
	return occurrences
}
