package rejected

import (
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

const (
	// mostServices is how many Services may have series of their own.
	mostServices = 1000
	// quietLimit is how long a Service must have had no rejection to lose its series, when another Service needs the room.
	quietLimit = time.Hour

	// logEvery is how often the log repeats that a Service rejects packets for one reason.
	logEvery = 10 * time.Minute
	// linesPerPoll keeps a scan of all Services from flooding the log.
	linesPerPoll = 10
)

// rejection is a number of new rejected packets. service is zero if no Service can be named for them.
type rejection struct {
	service cluster.Name
	reason  netfilter.Reason
	packets uint64
}

// series decides which Services have series of their own, and when a rejection is logged. Only the loop's goroutine uses it.
type series struct {
	report   metrics.Reporter
	services map[cluster.Name]*history
}

// history says when a Service last rejected a packet, and when that was last logged for each reason.
type history struct {
	rejected time.Time
	logged   map[netfilter.Reason]time.Time
}

func newSeries(report metrics.Reporter) *series {
	return &series{report: report, services: map[cluster.Name]*history{}}
}

// add reports the rejections of one poll. Those of a Service that finds no room go to the series that names no Service.
func (s *series) add(rejections []rejection, now time.Time) {
	if len(s.services)+len(rejections) > mostServices {
		s.removeQuiet(rejections, now)
	}
	lines := 0
	for _, r := range rejections {
		reason := metrics.RejectionReason(r.reason.String())
		h := s.historyOf(r.service)
		if h == nil {
			s.report.Observer.Rejected(cluster.Name{}, reason, r.packets)
			continue
		}
		h.rejected = now
		s.report.Observer.Rejected(r.service, reason, r.packets)
		if lines < linesPerPoll && now.Sub(h.logged[r.reason]) >= logEvery {
			lines++
			h.logged[r.reason] = now
			s.report.Log.Info("A Service's packets are rejected; ipvsctl-dump --rejected lists the clients",
				zap.Stringer("service", r.service), zap.Stringer("reason", r.reason), zap.Uint64("packets", r.packets))
		}
	}
}

// historyOf returns a Service's history, and starts it if there is room. It returns nil without room, and for the zero name.
func (s *series) historyOf(service cluster.Name) *history {
	if s.services[service] == nil && service != (cluster.Name{}) && len(s.services) < mostServices {
		s.services[service] = &history{logged: map[netfilter.Reason]time.Time{}}
	}
	return s.services[service]
}

// removeQuiet removes the series of the Services that have had no rejection for quietLimit, and have none among the newest either.
func (s *series) removeQuiet(newest []rejection, now time.Time) {
	for _, r := range newest {
		if h := s.services[r.service]; h != nil {
			h.rejected = now
		}
	}
	for service, h := range s.services {
		if now.Sub(h.rejected) >= quietLimit {
			s.remove(service)
		}
	}
}

func (s *series) remove(service cluster.Name) {
	if s.services[service] != nil {
		delete(s.services, service)
		s.report.Observer.ForgetRejected(service)
	}
}
