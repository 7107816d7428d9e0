package flow

import (
	"iter"
	"math/bits"
)

// list is a doubly linked list of records, oldest first.
type list struct {
	first, last *message
	len         int
}

func (l *list) push(m *message) {
	m.older, m.newer = l.last, nil
	if l.last == nil {
		l.first = m
	} else {
		l.last.newer = m
	}
	l.last = m
	l.len++
}

func (l *list) remove(m *message) {
	if m.older == nil {
		l.first = m.newer
	} else {
		m.older.newer = m.newer
	}
	if m.newer == nil {
		l.last = m.older
	} else {
		m.newer.older = m.older
	}
	m.place = nowhere
	l.len--
}

// all yields the records, oldest first. The one that is yielded may leave the list.
func (l *list) all() iter.Seq[*message] {
	return func(yield func(*message) bool) {
		for m := l.first; m != nil; {
			next := m.newer
			if !yield(m) {
				return
			}
			m = next
		}
	}
}

// tagged is a list that also has a queue for each tag, so that matching costs the
// same whatever else is pending. Each queue is a ring, whose oldest record is in
// a hash table. The links are in the records, so nothing is allocated for a tag.
type tagged struct {
	list
	buckets []*message // its length is a power of two
	tags    int
}

// find returns the link that points at a tag's oldest record, or at nil.
func (t *tagged) find(tag uint64) **message {
	const golden = 0x9e3779b97f4a7c15
	bucket, _ := bits.Mul64(tag*golden, uint64(len(t.buckets)))
	link := &t.buckets[bucket]
	for *link != nil && (*link).tag != tag {
		link = &(*link).nextTag
	}
	return link
}

// oldest returns the oldest record with a tag, or nil.
func (t *tagged) oldest(tag uint64) *message {
	if t.len == 0 {
		return nil
	}
	return *t.find(tag)
}

// after returns the next newer record with the same tag, or nil.
func (t *tagged) after(m *message) *message {
	if m.tagNext == t.oldest(m.tag) {
		return nil
	}
	return m.tagNext
}

func (t *tagged) push(m *message) {
	if 2*t.tags >= len(t.buckets) {
		t.grow()
	}
	t.list.push(m)
	link := t.find(m.tag)
	if oldest := *link; oldest != nil {
		m.tagOlder, m.tagNext = oldest.tagOlder, oldest
		m.tagOlder.tagNext, oldest.tagOlder = m, m
		return
	}
	m.tagOlder, m.tagNext, m.nextTag, *link = m, m, nil, m
	t.tags++
}

// pushFirst puts a record ahead of all others with its tag.
func (t *tagged) pushFirst(m *message) {
	t.push(m)
	link := t.find(m.tag)
	m.nextTag, *link = (*link).nextTag, m
}

func (t *tagged) remove(m *message) {
	t.list.remove(m)
	link := t.find(m.tag)
	if m.tagNext == m {
		*link = m.nextTag
		t.tags--
		return
	}
	m.tagOlder.tagNext, m.tagNext.tagOlder = m.tagNext, m.tagOlder
	if *link == m {
		m.tagNext.nextTag, *link = m.nextTag, m.tagNext
	}
}

func (t *tagged) grow() {
	old := t.buckets
	t.buckets = make([]*message, max(4, 2*len(old)))
	for _, m := range old {
		for m != nil {
			next := m.nextTag
			m.nextTag = nil
			*t.find(m.tag), m = m, next
		}
	}
}
