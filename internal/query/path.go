package query

import (
	"slices"
	"strings"

	"github.com/tidewire/tidewire/internal/fault"
)

const (
	maxPathParts = 64
	// A numeric part can name a field or a position, so each may double the work of a match.
	maxNumericParts = 8
)

// path is a dotted field name, split.
type path []string

func (p path) String() string { return strings.Join(p, ".") }

func parsePath(dotted string) (path, error) {
	if strings.Count(dotted, ".") >= maxPathParts {
		return nil, fault.LimitExceeded.Errorf("the path %.64q has more than %d parts", dotted, maxPathParts)
	}
	p := strings.Split(dotted, ".")
	if slices.Contains(p, "") {
		return nil, fault.BadQuery.Errorf("the path %.64q has an empty part; write it like \"a.b\"", dotted)
	}
	numeric := 0
	for _, part := range p {
		if isNumeric(part) {
			numeric++
		}
	}
	if numeric > maxNumericParts {
		return nil, fault.LimitExceeded.Errorf("the path %.64q has more than %d numeric parts", dotted, maxNumericParts)
	}
	return p, nil
}

// parseFieldPath is parsePath for sorts and projections, where a part cannot start with $.
func parseFieldPath(dotted string) (path, error) {
	p, err := parsePath(dotted)
	for _, part := range p {
		if isOperator(part) && !isReferenceField(part) {
			return nil, fault.Unsupported.Errorf("%.64s is not supported in a sort or projection; name plain fields", part)
		}
	}
	return p, err
}

func isNumeric(part string) bool { return strings.Trim(part, "0123456789") == "" }

func isOperator(name string) bool { return strings.HasPrefix(name, "$") }

// isReferenceField reports whether name belongs to a DBRef, and so is no operator.
func isReferenceField(name string) bool { return name == "$ref" || name == "$id" || name == "$db" }
