package ipvs

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// changingList is a kernel's list that is dumped by position. Its negative entries are another network namespace's.
type changingList struct {
	entries []int
	change  func(*changingList) // runs between two datagrams
}

func (l *changingList) dump(attempt int) (datagrams []nlsock.Datagram[int], _ error) {
	room := 10 - attempt%3
	for position := 0; ; l.change(l) {
		var items []int
		for ; position < len(l.entries) && len(items) < room; position++ {
			if l.entries[position] >= 0 {
				items = append(items, l.entries[position])
			}
		}
		if len(items) > 0 {
			datagrams = append(datagrams, nlsock.Datagram[int]{Items: items, Full: len(items) == room})
		}
		if len(items) < room {
			return datagrams, nil
		}
	}
}

func identity(entry int) int { return entry }

func TestJoinedDumpsHoldEachLastingEntryOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const passing = 1000 // entries from here on come and go
		for seed := range uint64(300) {
			random := rand.New(rand.NewPCG(seed, 0))
			var lasting []int
			list := &changingList{}
			for i := range random.IntN(100) {
				lasting = append(lasting, i)
				list.entries = append(list.entries, -1, i, passing+i)
			}
			list.change = func(l *changingList) {
				at := random.IntN(len(l.entries))
				switch entry := l.entries[at]; {
				case entry < 0 || entry >= passing:
					l.entries = slices.Delete(l.entries, at, at+1)
				default:
					l.entries = slices.Insert(l.entries, at, -1)
				}
			}
			got, err := joinDumps(identity, list.dump)
			got = slices.DeleteFunc(got, func(entry int) bool { return entry >= passing })
			if err != nil || !slices.Equal(got, lasting) {
				t.Fatalf("seed %d: got %v and %v, want %v", seed, got, err, lasting)
			}
		}
	})
}

func TestAGapThatNoDumpClosesIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got, err := joinDumps(identity, func(int) ([]nlsock.Datagram[int], error) {
			return []nlsock.Datagram[int]{{Items: []int{1, 2}, Full: true}, {Items: []int{4}}}, nil
		})
		if !errors.Is(err, errKeepsChanging) {
			t.Errorf("got %v and %v", got, err)
		}
	})
}

func TestAnEntryThatMovedSkipsNoOther(t *testing.T) {
	dumps := [][]nlsock.Datagram[int]{
		{{Items: []int{1, 2}, Full: true}, {Items: []int{3, 4}}},
		{{Items: []int{4}, Full: true}, {Items: []int{1, 2, 3}}},
		{{Items: []int{4, 1}, Full: true}, {Items: []int{2, 3}}},
	}
	got, err := joinDumps(identity, func(attempt int) ([]nlsock.Datagram[int], error) { return dumps[attempt], nil })
	if want := []int{4, 1, 2, 3}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
}
