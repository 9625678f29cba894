package rejected

import (
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
)

// lastCounts remembers the kernel's counters from one poll to the next. The zero value has seen no poll.
type lastCounts struct {
	polls  int
	values map[netfilter.Counter]lastValue
}

type lastValue struct {
	packets uint64
	age     time.Duration
	poll    int // the last one that listed the counter
}

// countedIn returns how many of a counter's packets were already seen with this value: none if the counter has started from zero since.
func (v lastValue) countedIn(now netfilter.Count) uint64 {
	// A counter that was about to expire, and is young again with the same value, has expired and come back.
	cameBack := now.Packets == v.packets && v.age > netfilter.CountsLast-time.Minute && now.Age < time.Minute
	if now.Packets < v.packets || cameBack {
		return 0
	}
	return v.packets
}

// missedPolls is how many polls in a row must lack a counter before it is taken to be gone. The kernel may leave out or repeat
// an element if the set grows while it is listed (rhashtable_walk_next). A counter that was forgotten too soon would be added twice.
const missedPolls = 2

// advance takes the counts of a poll, and returns the counters that have grown, each with the number of its new packets.
// It returns nothing for the first poll.
func (l *lastCounts) advance(counts []netfilter.Count) (grown []netfilter.Count) {
	if l.polls == 0 {
		l.values = map[netfilter.Counter]lastValue{}
	}
	l.polls++
	for _, count := range counts {
		before := l.values[count.Counter].countedIn(count)
		l.values[count.Counter] = lastValue{count.Packets, count.Age, l.polls}
		if count.Packets > before && l.polls > 1 {
			grown = append(grown, netfilter.Count{Counter: count.Counter, Packets: count.Packets - before})
		}
	}
	for counter, value := range l.values {
		if l.polls-value.poll >= missedPolls {
			delete(l.values, counter)
		}
	}
	return grown
}
