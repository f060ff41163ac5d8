package subscriptions

import (
	"regexp"
	"testing"

	"github.com/tidewire/tidewire/fanout"
	"github.com/tidewire/tidewire/internal/limits"
	"github.com/tidewire/tidewire/internal/protocol"
	"github.com/tidewire/tidewire/internal/query"
)

const testSecret = "0123456789abcdef0123456789abcdef"

func planOf(t testing.TB, message string) Plan {
	t.Helper()
	request, err := protocol.Parse([]byte(message))
	if err != nil {
		t.Fatal(err)
	}
	var plan Plan
	if request.Type == protocol.TypeWatch {
		plan, err = PlanFeed(request.Watch, limits.Default())
	} else {
		plan, err = PlanQuery(request.Subscribe, limits.Default())
	}
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

// Clients store tokens and document hashes. These were made by format 1, and must
// open in every release: never change them.
func TestFormat1Tokens(t *testing.T) {
	s := newSigner([]string{testSecret}, "app")
	const at = fanout.Position(1798230000<<32 | 7)
	for _, stored := range []struct {
		request string
		hide    []string
		rows    rowsDigest
		token   string
	}{
		{`{"type":"subscribe","id":"a","collection":"todos"}`, nil, rowsDigest{}, "AWsuz_AAAAAHaGJS9VN9Q62t8YFXc1soeQ"},
		{`{"type":"subscribe","id":"a","collection":"todos","filter":{"owner":"ann","n":{"$gt":1.5},"$or":[{"t":{"$in":[1,"x"]}},{"u":{"$regex":"^a"}}]},"projection":{"n":1}}`, []string{"audit"}, rowsDigest{}, "AWsuz_AAAAAHsADx2xMbVxcEuIXDNEIrfQ"},
		{`{"type":"subscribe","id":"a","collection":"messages","sort":{"at":-1},"limit":50}`, nil, rowsDigest{1, 2, 3}, "AWsuz_AAAAAHAQIDAAAAAAAAAAAAAAAAALmLDvOqHBOU0Rup7mRob-w"},
		{`{"type":"subscribe","id":"a","collection":"orders","group":{"_id":"$region","n":{"$sum":1}}}`, nil, rowsDigest{4}, "AWsuz_AAAAAHBAAAAAAAAAAAAAAAAAAAAEmv3eagoiKo5KoTbFnX_6Q"},
		{`{"type":"watch","id":"a","collection":"inventory","fullDocument":"updateLookup","pipeline":[{"$match":{"operationType":"update"}},{"$unset":"ns"}]}`, nil, rowsDigest{}, "AWsuz_AAAAAHgCf6Be2r8oz57kaNl64i7Q"},
		{`{"type":"watch","id":"a"}`, nil, rowsDigest{}, "AWsuz_AAAAAHWuIjLH9bdwqNaJHPxzQJMQ"},
	} {
		plan := planOf(t, stored.request)
		var err error
		if plan.Hide, err = query.Exclude(stored.hide); err != nil {
			t.Fatal(err)
		}
		id, want := plan.identity(), mark{at, stored.rows}
		if got, ok := s.open(&id, stored.token); !ok || got != want {
			t.Errorf("%s: token %s opens as %v, %v; today's is %s", stored.request, stored.token, got, ok, s.sign(&id, want))
		}
	}
	if got := s.hashDocument(&identity{1}, []byte{5, 0, 0, 0, 0}); got != "_T2TbobC" {
		t.Errorf("a document's hash has become %s", got)
	}
}

func TestTokenIsTiedToSecretDatabaseAndQuery(t *testing.T) {
	id, m := identity{1}, mark{at: 1<<64 - 1, rows: rowsDigest{9}}
	token := newSigner([]string{testSecret}, "app").sign(&id, m)
	if !regexp.MustCompile(`^[\w-]{1,64}$`).MatchString(token) {
		t.Errorf("token %q is not URL-safe, or is too long", token)
	}
	for name, test := range map[string]struct {
		signer *signer
		id     identity
		opens  bool
	}{
		"after a rotation": {newSigner([]string{"new", testSecret}, "app"), id, true},
		"a retired secret": {newSigner([]string{"new"}, "app"), id, false},
		"another database": {newSigner([]string{testSecret}, "app2"), id, false},
		"another query":    {newSigner([]string{testSecret}, "app"), identity{2}, false},
	} {
		if got, ok := test.signer.open(&test.id, token); ok != test.opens || ok && got != m {
			t.Errorf("%s: got %v, %v", name, got, ok)
		}
	}
}

func FuzzOpenToken(f *testing.F) {
	s, id := newSigner([]string{testSecret}, "app"), identity{1}
	genuine := map[string]bool{s.sign(&id, mark{at: 7}): true, s.sign(&id, mark{at: 8, rows: rowsDigest{1}}): true}
	for token := range genuine {
		f.Add(token)
		f.Add(token + "\n")
		f.Add(token[1:])
	}
	f.Fuzz(func(t *testing.T, token string) {
		if _, ok := s.open(&id, token); ok != genuine[token] {
			t.Errorf("open(%q) = %v", token, ok)
		}
	})
}
