package query

import "github.com/tidewire/tidewire/internal/fault"

type pattern struct{}

func (p *parser) compilePattern(_, _ string) (*pattern, error) {
	return nil, fault.Unsupported.Errorf("regular expressions are not supported")
}

func (p *pattern) match([]byte) bool { return false }
