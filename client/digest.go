package client

import (
	"slices"
	"strings"
)

// hashLen is the length of one document's hash in a digest.
const hashLen = 8

// digest is a subscription's side of resuming beyond the oplog: it tells the
// gateway which documents it holds, and is sent only those that differ.
type digest struct {
	wanted bool  // the gateway cannot resume, and has asked for the hashes
	listed []row // as they were when sent, since changes may come before the reset
}

// offer sets r.Digest: "" asks for hashes, "?" says that there is a result to
// compare with, and the hashes themselves go only to a gateway that asked.
func (d *digest) offer(r *request, l *link, held *table) {
	d.listed = nil
	plain := r.Sort == nil && r.Group == nil && r.Limit == 0 && !r.Once
	if !plain || !slices.Contains(l.features, "digest") {
		return
	}
	r.Digest = new("")
	if held == nil || held.order.Len() == 0 {
		return
	}
	if !d.wanted {
		r.Digest = new("?")
		return
	}
	var hashes strings.Builder
	for row := range held.rows() {
		if len(row.Hash) == hashLen {
			d.listed = append(d.listed, row)
			hashes.WriteString(row.Hash)
		}
	}
	if r.Digest = new(hashes.String()); !l.fits(*r) {
		r.Digest, d.listed = new(""), nil
	}
}

// keep adds the listed documents to t, but for those whose hashes are named.
func (d *digest) keep(t *table, except string) {
	gone := map[string]bool{}
	for hash := range slices.Chunk([]byte(except), hashLen) {
		gone[string(hash)] = true
	}
	for _, row := range d.listed {
		if !gone[row.Hash] {
			t.append(row)
		}
	}
}
