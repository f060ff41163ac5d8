package query

import (
	"bytes"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// match reports whether a document meets the condition.
func (n *node) match(doc []byte) bool {
	switch n.op {
	case opAnd:
		return all(n.children, func(c *node) bool { return c.match(doc) })
	case opOr:
		return slices.ContainsFunc(n.children, func(c *node) bool { return c.match(doc) })
	case opNot:
		return !n.children[0].match(doc)
	}
	return n.inDocument(doc, n.path)
}

// inDocument reports whether any value that p reaches in doc passes the test.
func (n *node) inDocument(doc []byte, p path) bool {
	v, rest := descend(doc, p)
	switch {
	case v.Type != bson.TypeArray:
		return n.test(v)
	case len(rest) > 0:
		return n.inArray(v.Value, rest)
	case n.op == opSize || n.op == opElemMatchValue || n.op == opElemMatchFields:
		return n.test(v)
	}
	return n.anyElement(v.Value) || n.test(v)
}

// descend follows p through embedded documents, to its end or to the first
// array, and returns what is there with the parts still to follow.
func descend(doc []byte, p path) (bson.RawValue, path) {
	for {
		v := lookup(doc, p[0])
		if p = p[1:]; len(p) == 0 || v.Type == bson.TypeArray {
			return v, p
		}
		if v.Type != bson.TypeEmbeddedDocument {
			return bson.RawValue{}, nil
		}
		doc = v.Value
	}
}

// inArray follows p from an array: into each document in it, and to the
// element whose position p names. Other elements do not even count as missing,
// and an array that ends the path at a position is not searched.
func (n *node) inArray(array []byte, p path) bool {
	for position, v := range Elements(array) {
		if v.Type == bson.TypeEmbeddedDocument && n.inDocument(v.Value, p) {
			return true
		}
		if string(position) == p[0] && n.atPosition(v, p[1:]) {
			return true
		}
	}
	return false
}

func (n *node) atPosition(v bson.RawValue, rest path) bool {
	switch {
	case len(rest) == 0:
		return n.test(v)
	case v.Type == bson.TypeEmbeddedDocument:
		return n.inDocument(v.Value, rest)
	case v.Type == bson.TypeArray:
		return n.inArray(v.Value, rest)
	}
	return false
}

func (n *node) anyElement(array []byte) bool {
	for _, v := range Elements(array) {
		if n.test(v) {
			return true
		}
	}
	return false
}

// test applies the condition to one value, which may be missing.
func (n *node) test(v bson.RawValue) bool {
	switch n.op {
	case opAnd:
		return all(n.children, func(c *node) bool { return c.test(v) })
	case opOr:
		return slices.ContainsFunc(n.children, func(c *node) bool { return c.test(v) })
	case opNot:
		return !n.children[0].test(v)
	case opIn:
		return n.testIn(v)
	case opLt, opLte, opGt, opGte:
		return n.testBound(v)
	case opRegex:
		if ranks[v.Type] == rankString {
			return n.pattern.Match(text(v))
		}
		return v.Type == bson.TypeRegex && bytes.Equal(v.Value, n.values[0].Value)
	case opExists:
		return v.Type != missing
	case opType:
		return slices.Contains(n.numbers, int64(v.Type))
	case opMod:
		dividend, _, ok := truncate(v)
		return ok && dividend%n.numbers[0] == n.numbers[1]
	case opBitsAllSet, opBitsAllClear, opBitsAnySet, opBitsAnyClear:
		return n.testBits(v)
	case opSize:
		return v.Type == bson.TypeArray && int64(length(v.Value)) == n.numbers[0]
	case opElemMatchValue:
		return v.Type == bson.TypeArray && n.children[0].anyElement(v.Value)
	case opElemMatchFields:
		return v.Type == bson.TypeArray && n.children[0].anyContainer(v.Value)
	}
	return false
}

// anyContainer reads a nested array as a document whose names are its positions.
func (n *node) anyContainer(array []byte) bool {
	for _, v := range Elements(array) {
		if isContainer(v) && n.match(v.Value) {
			return true
		}
	}
	return false
}

func (n *node) testIn(v bson.RawValue) bool {
	if v.Type == missing {
		v.Type = bson.TypeNull
	}
	if len(n.values) == 1 {
		return Compare(n.values[0], v) == 0
	}
	_, found := slices.BinarySearchFunc(n.values, v, Compare)
	return found
}

func (n *node) testBound(v bson.RawValue) bool {
	if v.Type == missing {
		v.Type = bson.TypeNull
	}
	bound := n.values[0]
	// A bound reaches only values of its own kind, and NaN is a kind apart.
	sameKind := ranks[v.Type] == ranks[bound.Type] && isNaN(v) == isNaN(bound)
	if !sameKind && bound.Type != bson.TypeMinKey && bound.Type != bson.TypeMaxKey {
		return false
	}
	switch c := Compare(v, bound); {
	case c < 0:
		return n.op == opLt || n.op == opLte
	case c > 0:
		return n.op == opGt || n.op == opGte
	}
	return n.op == opLte || n.op == opGte
}

func (n *node) testBits(v bson.RawValue) bool {
	number, exact, _ := truncate(v)
	if !exact && v.Type != bson.TypeBinary {
		return false
	}
	want := n.op == opBitsAllSet || n.op == opBitsAnySet
	holds := func(position int64) bool {
		if exact {
			return number>>position&1 == 1 == want // the shift extends the sign
		}
		data := binaryData(v)
		return (position/8 < int64(len(data)) && data[position/8]>>(position%8)&1 == 1) == want
	}
	if n.op == opBitsAllSet || n.op == opBitsAllClear {
		return all(n.numbers, holds)
	}
	return slices.ContainsFunc(n.numbers, holds)
}

func binaryData(v bson.RawValue) []byte { return v.Value[5:] }
