package route

import (
	"iter"
	"maps"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Table files values under keys. The zero Table is empty and ready.
//
// It is not safe for concurrent use, not even by two calls of Hits, and a visit
// function must not call back into it.
type Table[T comparable] struct {
	collections map[string]*collection[T]
	reading     reading
	chosen      []*field // the fields of the set being searched
}

type collection[T comparable] struct {
	fields field
	sets   fieldSet[T]
}

// fieldSet holds the keys that share their Fields. Sets form a tree, in which a
// child has one field more, so that one absent field rules out a whole branch.
type fieldSet[T comparable] struct {
	parent   *fieldSet[T]
	last     *field
	children map[*field]*fieldSet[T]
	buckets  map[uint64]*bucket[T]
}

// bucket holds what is filed under one key.
type bucket[T comparable] struct {
	plain  bag[T]
	ranges map[*field]*intervalTree[T] // only in an Index
}

// Add files v under k. It stays until Remove has been called as often as Add.
func (t *Table[T]) Add(k Key, v T) { t.add(k, interval{}, v) }

// Remove undoes one Add, if there was one.
func (t *Table[T]) Remove(k Key, v T) { t.remove(k, interval{}, v) }

// Collections yields the collections that have a key, in no order.
func (t *Table[T]) Collections() iter.Seq[string] { return maps.Keys(t.collections) }

// All visits everything filed under the collection's keys, perhaps repeatedly.
func (t *Table[T]) All(collection string, visit func(T)) {
	if c := t.collections[collection]; c != nil {
		c.sets.all(visit)
	}
}

// Hits visits what is filed under the keys that doc hits, perhaps repeatedly,
// and perhaps more than that. A nil doc hits nothing.
func (t *Table[T]) Hits(collection string, doc bson.Raw, visit func(T)) {
	c := t.collections[collection]
	if c == nil || doc == nil {
		return
	}
	defer t.reading.reset()
	t.reading.read(&c.fields, doc)
	t.search(&c.sets, 1, visit)
}

// fewProbes is a number of lookups that is never worth avoiding.
const fewProbes = 64

// search looks in s and below. The document has so many combinations of values
// for the fields of s.
func (t *Table[T]) search(s *fieldSet[T], combinations int, visit func(T)) {
	switch {
	case len(s.buckets) == 0:
	case combinations <= max(len(s.buckets), fewProbes) || len(t.chosen) == 1:
		t.probe(s, t.chosen, 0, visit)
	default: // arrays multiplied: offering every key is less work
		for _, b := range s.buckets {
			b.hits(&t.reading, visit)
		}
	}
	eachPresent(&t.reading, s.children, func(f *field, child *fieldSet[T]) {
		t.chosen = append(t.chosen, f)
		t.search(child, int(min(int64(combinations)*int64(len(f.hashes)), 1<<30)), visit)
		last := len(t.chosen) - 1
		t.chosen[last], t.chosen = nil, t.chosen[:last]
	})
}

func (t *Table[T]) probe(s *fieldSet[T], fields []*field, hash uint64, visit func(T)) {
	if len(fields) > 0 {
		for _, value := range fields[0].hashes {
			t.probe(s, fields[1:], extend(hash, value), visit)
		}
	} else if b := s.buckets[hash]; b != nil {
		b.hits(&t.reading, visit)
	}
}

func (b *bucket[T]) hits(r *reading, visit func(T)) {
	b.plain.each(visit)
	eachPresent(r, b.ranges, func(f *field, tree *intervalTree[T]) { tree.overlapping(f.least, f.most, visit) })
}

func (s *fieldSet[T]) all(visit func(T)) {
	for _, b := range s.buckets {
		b.plain.each(visit)
		for _, tree := range b.ranges {
			tree.overlapping(minKey, maxKey, visit)
		}
	}
	for _, child := range s.children {
		child.all(visit)
	}
}

func (k Key) paths() []string {
	if k.Fields == "" {
		return nil
	}
	return strings.Split(k.Fields, separator)
}

func (t *Table[T]) add(k Key, within interval, v T) {
	c := t.collections[k.Collection]
	if c == nil {
		c = &collection[T]{}
		put(&t.collections, k.Collection, c)
	}
	s := &c.sets
	for _, path := range k.paths() {
		f := c.fields.ensure(path)
		if s.children[f] == nil {
			put(&s.children, f, &fieldSet[T]{parent: s, last: f})
			f.keyed++
		}
		s = s.children[f]
	}
	b := s.buckets[k.Hash]
	if b == nil {
		b = &bucket[T]{}
		put(&s.buckets, k.Hash, b)
	}
	if within.path == "" {
		b.plain.add(v)
		return
	}
	f := c.fields.ensure(within.path)
	if b.ranges[f] == nil {
		f.ranged++
	}
	put(&b.ranges, f, b.ranges[f].add(within, v))
}

func (t *Table[T]) remove(k Key, within interval, v T) {
	c := t.collections[k.Collection]
	if c == nil {
		return
	}
	s := &c.sets
	for _, path := range k.paths() {
		if s = s.children[c.fields.find(path)]; s == nil {
			return
		}
	}
	b := s.buckets[k.Hash]
	if b == nil {
		return
	}
	if within.path == "" {
		b.plain.remove(v)
	} else if f := c.fields.find(within.path); b.ranges[f] != nil {
		if b.ranges[f] = b.ranges[f].remove(within, v); b.ranges[f] == nil {
			drop(&b.ranges, f)
			f.ranged--
			f.prune()
		}
	}
	if b.plain.empty() && len(b.ranges) == 0 {
		drop(&s.buckets, k.Hash)
	}
	for ; s.parent != nil && s.empty(); s = s.parent {
		drop(&s.parent.children, s.last)
		s.last.keyed--
		s.last.prune()
	}
	if c.sets.empty() {
		drop(&t.collections, k.Collection)
	}
}

func (s *fieldSet[T]) empty() bool { return len(s.buckets)+len(s.children) == 0 }
