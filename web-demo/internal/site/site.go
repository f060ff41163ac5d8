// Package site serves the demo's pages, and the JavaScript client that they import.
package site

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html/template"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/tidewire/tidewire/client/js"
)

//go:embed pages static
var embedded embed.FS

// Lets the pages import the client by its package name, as an app with a bundler would.
const importMap = `{"imports":{
"@tidewire/client":"/client/index.js",
"@tidewire/client/indexeddb":"/client/indexeddb.js",
"@tidewire/client/outbox":"/client/outbox.js"}}`

const importMapTag template.HTML = `<script type="importmap">` + importMap + `</script>`

type page struct{ Name, Title, Path string }

var demos = []page{
	{"chat", "Chat", "/chat/"},
	{"chess", "Chess", "/chess/"},
	{"dashboard", "Dashboard", "/dashboard/"},
	{"todo", "To-do", "/todo/"},
}

// New returns the whole site: the pages, with api under /api/. Pages may connect to the given
// WebSocket URLs and nowhere else.
func New(api http.Handler, gateways []string) (http.Handler, error) {
	files, err := load()
	if err != nil {
		return nil, fmt.Errorf("load the demo's pages: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("/api/", api)
	for path, content := range files {
		pattern, name := "GET "+path, path
		if strings.HasSuffix(path, "/") {
			pattern, name = pattern+"{$}", "index.html"
		}
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
		})
	}

	hash := sha256.Sum256([]byte(importMap))
	policy := fmt.Sprintf("default-src 'self'; script-src 'self' 'sha256-%s'; connect-src 'self' %s; "+
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
		base64.StdEncoding.EncodeToString(hash[:]), strings.Join(gateways, " "))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Another site can point its own name at loopback, and so pass for the same origin.
		if host := (&url.URL{Host: r.Host}).Hostname(); host != "127.0.0.1" && host != "localhost" {
			http.Error(w, "Open the demo as 127.0.0.1 or localhost.", http.StatusMisdirectedRequest)
			return
		}
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-cache")
		mux.ServeHTTP(w, r)
	}), nil
}

// load returns the content of every path that the site serves.
func load() (map[string][]byte, error) {
	files := map[string][]byte{}
	if err := addTree(files, "", embedded, "static"); err != nil {
		return nil, err
	}
	if err := addTree(files, "/client", js.Sources, "src"); err != nil {
		return nil, err
	}
	for _, p := range append([]page{{"home", "Live queries for MongoDB", "/"}}, demos...) {
		layout, err := template.ParseFS(embedded, "pages/layout.html", "pages/"+p.Name+".html")
		if err != nil {
			return nil, err
		}
		var html bytes.Buffer
		err = layout.Execute(&html, map[string]any{
			"Page": p, "Demos": demos,
			"ImportMap": importMapTag,
		})
		if err != nil {
			return nil, err
		}
		files[p.Path] = html.Bytes()
	}
	// What the to-do list's service worker stores.
	list, err := json.Marshal(slices.Sorted(maps.Keys(files)))
	files["/files.json"] = list
	return files, err
}

func addTree(files map[string][]byte, prefix string, from fs.FS, root string) error {
	return fs.WalkDir(from, root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[prefix+strings.TrimPrefix(path, root)], err = fs.ReadFile(from, path)
		}
		return err
	})
}
