package bench

import "testing"

func TestHighestRungIsFoundFromAnyStart(t *testing.T) {
	for want := -1; want < rungs; want++ {
		for from := range rungs {
			for _, walk := range []bool{false, true} {
				got, err := highestRung(from, walk, func(rung int) (bool, error) { return rung <= want, nil })
				if got != want || err != nil {
					t.Fatalf("from %d, walking %v: got %d, %v; want %d", from, walk, got, err, want)
				}
			}
		}
	}
}
