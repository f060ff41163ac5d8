// Package pcre runs MongoDB's regular expressions, which are PCRE2's in UTF-8
// mode, in time linear in the text. It translates them for package regexp, and
// refuses what needs backtracking or differs between releases of PCRE2.
package pcre

import (
	"bytes"
	"errors"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"

	"github.com/tidewire/tidewire/internal/fault"
)

// maxCodeBytes stays clear of the 64 KiB at which PCRE2 refuses to compile.
const maxCodeBytes = 32_000

// ErrTooManySteps is the one error of Compile that is not a fault.
var ErrTooManySteps = errors.New("regular expression has too many steps")

// Pattern is a compiled expression, safe for concurrent use.
type Pattern struct {
	re    *regexp.Regexp
	lines *lineMatcher // set if the pattern has an anchor that treats a final newline specially
	steps int
}

// Compile takes options as $options does. The steps of a pattern bound its
// memory, and the work of a match for each character of text.
func Compile(source, options string, maxSteps int) (*Pattern, error) {
	t := translator{rest: source}
	var f flags
	for _, option := range options {
		// MongoDB takes u, and is always in UTF-8 mode.
		if !f.set(option, true) && option != 'u' {
			return nil, fault.BadQuery.Errorf("%q is not an option of a regular expression; use i, m, s or x", option)
		}
	}
	if !utf8.ValidString(source) {
		return nil, invalid("it is not UTF-8")
	}
	whole, err := t.alternatives(f, 0)
	switch {
	case err != nil:
		return nil, err
	case t.rest != "":
		return nil, invalid("a ) closes nothing")
	case whole.steps > maxSteps:
		return nil, ErrTooManySteps
	case whole.codeBytes+len(source) > maxCodeBytes:
		return nil, errTooLarge
	}
	p := &Pattern{steps: whole.steps}
	if p.re, err = regexp.Compile(whole.expr); err != nil {
		return nil, compileError(err)
	}
	if strings.Contains(whole.expr, endOfText) || strings.Contains(whole.expr, startOfLine) {
		if p.lines, err = newLineMatcher(whole.expr); err != nil {
			return nil, compileError(err)
		}
	}
	return p, nil
}

// Steps returns the size of the pattern with its repeats written out.
func (p *Pattern) Steps() int { return p.steps }

// Match reports whether the pattern occurs in text. As in MongoDB, nothing
// occurs in text that is not UTF-8.
func (p *Pattern) Match(text []byte) bool {
	if p.lines != nil && bytes.HasSuffix(text, []byte{'\n'}) {
		return utf8.Valid(text) && p.lines.match(text)
	}
	return p.re.Match(text) && utf8.Valid(text)
}

var (
	errTooLarge = fault.LimitExceeded.Errorf("a regular expression is too large for MongoDB to compile; repeat its groups fewer times")
	errRepeat   = fault.LimitExceeded.Errorf("a regular expression repeats something more than %d times; use * or +", maxRepeat)
)

func compileError(err error) error {
	if e, ok := errors.AsType[*syntax.Error](err); ok && e.Code == syntax.ErrInvalidRepeatSize {
		return errRepeat // nested counts multiply
	}
	return errTooLarge
}

func invalid(why string) error { return fault.BadQuery.Errorf("invalid regular expression: %s", why) }

func unsupported(what string) error {
	return fault.Unsupported.Errorf("a regular expression in a live query cannot use %s", what)
}
