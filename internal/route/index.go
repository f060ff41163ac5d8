package route

import (
	"iter"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidewire/tidewire/internal/query"
)

// Index files values by filter. It narrows by the equalities, as a Table does,
// and then by one range. The zero Index is empty and ready, and Table's rules
// on concurrency apply.
type Index[T comparable] struct{ table Table[T] }

// Add files v under f. It stays until Remove has been called as often as Add.
func (x *Index[T]) Add(collection string, f *query.Filter, v T) { file(collection, f, v, x.table.add) }

// Remove undoes one Add of v with a filter of the same Key.
func (x *Index[T]) Remove(collection string, f *query.Filter, v T) {
	file(collection, f, v, x.table.remove)
}

// Hits visits the values whose filter doc may match, perhaps repeatedly. A nil
// doc hits nothing.
func (x *Index[T]) Hits(collection string, doc bson.Raw, visit func(T)) {
	x.table.Hits(collection, doc, visit)
}

// All visits every value filed for the collection, perhaps repeatedly.
func (x *Index[T]) All(collection string, visit func(T)) { x.table.All(collection, visit) }

// Collections yields the collections that have values.
func (x *Index[T]) Collections() iter.Seq[string] { return x.table.Collections() }

func file[T any](collection string, f *query.Filter, v T, at func(Key, interval, T)) {
	for _, t := range terms(f) {
		within := t.interval()
		for _, k := range t.keys(collection) {
			at(k, within, v)
		}
	}
}

// interval picks the range to index: one that is closed at both ends if there
// is any, as that tends to be the narrowest.
func (t term) interval() interval {
	var best interval
	byPath := map[string]interval{}
	for _, b := range t.bounds {
		in, ok := byPath[b.Path]
		if !ok {
			in = interval{path: b.Path, low: minKey, high: maxKey}
		}
		if b.Upper && query.Compare(b.Value, in.high) < 0 {
			in.high = b.Value
		} else if !b.Upper && query.Compare(b.Value, in.low) > 0 {
			in.low = b.Value
		}
		byPath[b.Path] = in
		if best.path == "" || best.path == in.path || in.closed() && !best.closed() {
			best = in
		}
	}
	return best
}
