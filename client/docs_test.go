package client_test

import (
	"go/build"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheGuidesSnippetsAreCompiledExamples(t *testing.T) {
	guide, err := os.ReadFile("../docs/go.md")
	must(t, err)
	examples, err := os.ReadFile("example_test.go")
	must(t, err)
	squeeze := func(code []byte) string { return strings.Join(strings.Fields(string(code)), " ") }
	snippets := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllSubmatch(guide, -1)
	if len(snippets) == 0 {
		t.Fatal("the guide has no snippets")
	}
	for _, snippet := range snippets {
		if !strings.Contains(squeeze(examples), squeeze(snippet[1])) {
			t.Errorf("example_test.go lacks:\n%s", snippet[1])
		}
	}
}

func TestTheClientImportsNoneOfTheGateway(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	must(t, err)
	for _, path := range pkg.Imports {
		if strings.HasPrefix(path, "github.com/tidewire/") {
			t.Errorf("the client imports %s", path)
		}
	}
}
