package report

import (
	"strings"
	"testing"
)

func TestTableShowsMediansAndJudgesOnlyWhatWasMeasured(t *testing.T) {
	s := &Scenario{Title: "Title"}
	for _, sample := range []float64{9, 1.2345, 2} {
		s.Add("a", "ms", sample)
	}
	s.Add("b", "ms", 1234.4)
	s.AtMost("a", s.Median("a", "ms"), 2)
	s.AtLeast("b", s.Median("b", "ms"), 2000)
	s.AtMost("against an absent peer", s.Median("a", "ms")/s.Median("c", "ms"), 1)

	var got strings.Builder
	const want = `
Title
    ms
a   2 (1.23–9)
b   1234
met    a: at most 2. Measured: 2
MISSED b: at least 2000. Measured: 1234
`
	if err := s.WriteTable(&got); err != nil || got.String() != want {
		t.Errorf("got %v and%s", err, &got)
	}
}
