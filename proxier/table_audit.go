package proxier

import (
	"maps"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// The audit of a countedTable has three steps, so that the slow one runs beside the loop:
//
//  1. The loop takes a snapshot of the table's records.
//  2. A worker lists the kernel's objects, and compares them with the snapshot.
//  3. The loop corrects its records, except for the objects that it has written since step 1.

// comparison is step 2. The correction that it returns must be run even if it also returns an error.
type comparison func() (correction, error)

// correction is step 3. It queues the writes that repair the kernel.
type correction func() drift

// drift describes the objects that someone else has added or removed.
type drift struct {
	part    metrics.Part
	objects int
	example string
	// needsSync is set if the table has writes queued.
	needsSync bool
}

// auditLog records the writes that are made while a snapshot is being compared.
type auditLog[K object] struct {
	// taken counts all snapshots so far, and open counts those that have not yet been corrected.
	taken, open int
	// written has, for each object that was written while a snapshot was open, the value of taken at that time.
	written map[K]int
	// removals counts the writes that may have removed an object.
	removals int
}

func (l *auditLog[K]) noteWrite(key K, to presence) {
	if to == absent {
		l.removals++
	}
	if l.open > 0 {
		l.written[key] = l.taken
	}
}

// snapshot is a copy of a table's records, and then the result of comparing that copy with the kernel.
type snapshot[K object] struct {
	// number and removals are auditLog.taken and auditLog.removals at the time of the copy.
	number, removals int
	records          map[K]record

	listed           int
	missing, surplus []K
}

func (t *countedTable[K]) takeSnapshot() *snapshot[K] {
	t.audits.taken++
	t.audits.open++
	if t.audits.written == nil {
		t.audits.written = map[K]int{}
	}
	return &snapshot[K]{number: t.audits.taken, removals: t.audits.removals, records: maps.Clone(t.records)}
}

func (t *countedTable[K]) snapshot() comparison {
	s := t.takeSnapshot()
	list := t.kernel.list
	return func() (correction, error) {
		err := s.compare(list)
		return func() drift { return t.repair(s) }, err
	}
}

func (t *countedTable[K]) adopt() (listed int, err error) {
	s := t.takeSnapshot()
	err = s.compare(t.kernel.list)
	t.correct(s)
	return s.listed, err
}

// compare fills missing and surplus. If the list fails, both stay empty.
func (s *snapshot[K]) compare(list func() ([]K, error)) error {
	records := s.records
	s.records = nil
	found, err := list()
	if err != nil {
		return err
	}
	s.listed = len(found)
	for _, key := range found {
		if records[key].state != present {
			s.surplus = append(s.surplus, key)
		}
		delete(records, key)
	}
	for key, r := range records {
		if r.state == present {
			s.missing = append(s.missing, key)
		}
	}
	return nil
}

// correct changes the records of a snapshot's missing and surplus objects, and queues their writes.
// It leaves out, and does not return, the objects that the loop has written since the snapshot.
func (t *countedTable[K]) correct(s *snapshot[K]) (missing, surplus []K) {
	writtenSince := func(key K) bool { return t.audits.written[key] >= s.number }
	missing = slices.DeleteFunc(s.missing, writtenSince)
	surplus = slices.DeleteFunc(s.surplus, writtenSince)
	t.audits.open--
	if t.audits.open == 0 {
		t.audits.written = nil
	}

	// The kernel resumes a long list at a counted position, as in nf_tables_dump_set and inet_dump_ifaddr. So each of
	// our removals may have hidden one other object. If no more objects are missing than we have removed meanwhile,
	// the missing objects are written again, but not reported.
	if !t.kernel.listIsStable && len(missing) <= t.audits.removals-s.removals {
		t.changeStates(missing, present, unknown)
		missing = nil
	}
	return t.changeStates(missing, present, absent), t.changeStates(surplus, absent, present)
}

// changeStates gives a new state to the objects that still have the old state, and returns those objects.
func (t *countedTable[K]) changeStates(keys []K, from, to presence) (changed []K) {
	changed = keys[:0]
	for _, key := range keys {
		r := t.records[key]
		if r.state != from {
			continue
		}
		r.state = to
		if to == absent && t.kernel.hasCopy != nil && t.kernel.hasCopy(key) {
			r.state = unknown
		}
		t.update(key, r)
		changed = append(changed, key)
	}
	return changed
}

func (t *countedTable[K]) repair(s *snapshot[K]) drift {
	missing, surplus := t.correct(s)
	if len(missing) > 0 && t.onMissing != nil {
		t.onMissing(missing)
	}
	found := drift{part: t.kernel.part, needsSync: len(t.toAdd)+len(t.toRemove) > 0}
	if wrong := slices.Concat(missing, surplus); len(wrong) > 0 {
		found.objects = len(wrong)
		found.example = wrong[0].String()
	}
	return found
}

func (t *countedTable[K]) kernelSize() (int, error) { return t.kernel.size() }

// rememberedSize walks only the objects that wait for a retry. It counts every other record as present, which is true once a sync has
// written the queued objects.
func (t *countedTable[K]) rememberedSize() int {
	count := len(t.records)
	for key := range t.waiting.backoffs {
		if t.state(key) != present {
			count--
		}
	}
	return count
}

func (t *countedTable[K]) sample() (isMissing func() bool) {
	contains := t.kernel.contains
	for key, r := range t.records { // Go starts at a random element
		if r.state != present {
			return nil
		}
		return func() bool {
			found, err := contains(key)
			return err == nil && !found
		}
	}
	return nil
}
