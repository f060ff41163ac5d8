package merged

import "testing"

func TestLifeEndsItsWorkAndKeepsNothingOfIt(t *testing.T) {
	var l life
	_, finished := l.bind(t.Context())
	running, stop := l.bind(t.Context())
	if finished(); running.Err() != nil {
		t.Fatal("finishing one piece of work has ended another")
	}
	l.end()
	late, stopLate := l.bind(t.Context())
	if running.Err() == nil || late.Err() == nil {
		t.Errorf("after the end, running work has %v and new work %v", running.Err(), late.Err())
	}
	stop()
	if stopLate(); l.work != nil {
		t.Error("the list is kept with no work in it")
	}
}
