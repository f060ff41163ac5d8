package pcre

import (
	"regexp/syntax"
	"sync"
	"unicode/utf8"
)

// The translations of the two anchors that differ in text that ends in a
// newline: PCRE2's $ and \Z also match before it, and its multiline ^ does not
// match after it. In any other text these are exact.
const (
	endOfText   = `(\z)` // the only capturing group in a translation, which marks it
	startOfLine = `(?m:^)`
)

// lineMatcher matches text that ends in a newline. Package regexp cannot be
// taught a new anchor, so this steps through the same program, with all its
// threads abreast.
type lineMatcher struct {
	prog    *syntax.Prog
	scratch sync.Pool // of *threads
}

func newLineMatcher(expr string) (*lineMatcher, error) {
	re, err := syntax.Parse(expr, syntax.Perl)
	if err != nil {
		return nil, err
	}
	emptyCaptures(re)
	prog, err := syntax.Compile(re.Simplify())
	if err != nil {
		return nil, err
	}
	m := &lineMatcher{prog: prog}
	m.scratch.New = func() any { return &threads{reached: make([]int, len(prog.Inst))} }
	return m, nil
}

// emptyCaptures leaves only the mark of each endOfText.
func emptyCaptures(re *syntax.Regexp) {
	if re.Op == syntax.OpCapture {
		re.Sub[0] = &syntax.Regexp{Op: syntax.OpEmptyMatch}
	}
	for _, sub := range re.Sub {
		emptyCaptures(sub)
	}
}

type threads struct {
	reached       []int    // by instruction: one more than the last offset at which it ran
	current, next []uint32 // instructions to run at this offset, and after this character
}

func (m *lineMatcher) match(text []byte) bool {
	t := m.scratch.Get().(*threads)
	defer m.scratch.Put(t)
	clear(t.reached)
	t.next = t.next[:0]
	for at, before := 0, rune(-1); ; {
		char, width := utf8.DecodeRune(text[at:])
		context := syntax.EmptyOpContext(before, char)
		if width == 0 {
			context = syntax.EmptyOpContext(before, -1) &^ syntax.EmptyBeginLine
		}
		t.current, t.next = t.next, t.current[:0]
		t.current = append(t.current, uint32(m.prog.Start))
		for len(t.current) > 0 {
			pc := t.current[len(t.current)-1]
			if t.current = t.current[:len(t.current)-1]; t.reached[pc] > at {
				continue
			}
			t.reached[pc] = at + 1
			if m.prog.Inst[pc].Op == syntax.InstMatch {
				return true
			}
			t.step(&m.prog.Inst[pc], char, context, at >= len(text)-1)
		}
		if width == 0 {
			return false
		}
		at, before = at+width, char
	}
}

func (t *threads) step(inst *syntax.Inst, char rune, context syntax.EmptyOp, atEnd bool) {
	switch inst.Op {
	case syntax.InstAlt, syntax.InstAltMatch:
		t.current = append(t.current, inst.Out, inst.Arg)
	case syntax.InstNop:
		t.current = append(t.current, inst.Out)
	case syntax.InstCapture:
		if atEnd {
			t.current = append(t.current, inst.Out)
		}
	case syntax.InstEmptyWidth:
		if syntax.EmptyOp(inst.Arg)&^context == 0 {
			t.current = append(t.current, inst.Out)
		}
	case syntax.InstRune, syntax.InstRune1, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
		if inst.MatchRune(char) {
			t.next = append(t.next, inst.Out)
		}
	}
}
