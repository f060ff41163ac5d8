package client

import (
	"container/list"
	"iter"
)

// row is a document of a result, with the gateway's hash of it, if any.
type row struct {
	Doc  Value  `json:"doc"`
	Hash string `json:"hash,omitempty"`
}

// table is a query's result, in order. A change to an unsorted one takes
// constant time; the gateway caps the size of a sorted one.
type table struct {
	order list.List // of row
	byID  map[string]*list.Element
}

func newTable() *table { return &table{byID: map[string]*list.Element{}} }

// put stores r at index. With a negative index, a known document keeps its
// place and a new one goes last. Adding and updating are one operation, since
// a sharded cluster may repeat a change.
func (t *table) put(id Value, r row, index int) {
	if e := t.byID[string(id)]; e != nil && index < 0 {
		e.Value = r
		return
	}
	t.remove(id)
	if index < 0 || index >= t.order.Len() {
		t.byID[string(id)] = t.order.PushBack(r)
		return
	}
	successor := t.order.Front()
	for range index {
		successor = successor.Next()
	}
	t.byID[string(id)] = t.order.InsertBefore(r, successor)
}

func (t *table) append(r row) { t.put(r.Doc.ID(), r, -1) }

func (t *table) remove(id Value) {
	if e := t.byID[string(id)]; e != nil {
		t.order.Remove(e)
		delete(t.byID, string(id))
	}
}

func (t *table) apply(e edit) {
	switch c := e.change(); c.Op {
	case Add, Modify:
		t.put(c.ID, row{c.Doc, e.Hash}, c.Index)
	case Remove:
		t.remove(c.ID)
	}
}

func (t *table) rows() iter.Seq[row] {
	return func(yield func(row) bool) {
		for e := t.order.Front(); e != nil; e = e.Next() {
			if !yield(e.Value.(row)) {
				return
			}
		}
	}
}
