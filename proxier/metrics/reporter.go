package metrics

import (
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Reporter passes a report to the log, the metrics and the Kubernetes Events. Each method uses one or two of the three. Any
// goroutine may use it.
type Reporter struct {
	Log      *zap.Logger
	Observer Observer
	// Events must not block. It may be nil.
	Events func(Problem)
}

// Repaired reports objects that someone else has changed, and that the proxy is about to repair.
func (to Reporter) Repaired(part Part, count int, example string) {
	to.Log.Warn("Repairing a change that was not ours", zap.Stringer("part", part), zap.Int("objects", count), zap.String("example", example))
	to.Observer.Repaired(part, count)
}

// Failed reports a failure that no write of a sync has caused, such as a failed read during the periodic check of the
// kernel's state. It does nothing if err is nil.
func (to Reporter) Failed(part Part, err error) {
	if err != nil {
		to.Log.Error("Cannot check or restore a part of the kernel", zap.Stringer("part", part), zap.Error(err))
		to.Observer.Failed(part)
	}
}

// Problem logs a Service's problem, and raises an Event on the Service.
func (to Reporter) Problem(object *cluster.Service, reason Reason, message string) {
	to.Log.Warn("Service has a problem", zap.Stringer("service", object.Name), zap.String("problem", message))
	to.Raise(object, reason, message)
}

// NodeProblem logs a problem of this node, and raises an Event on the Node.
func (to Reporter) NodeProblem(reason Reason, message string) {
	to.Log.Warn(message)
	to.RaiseOnNode(reason, message)
}

// Raise raises an Event on a Service, and logs nothing.
func (to Reporter) Raise(object *cluster.Service, reason Reason, message string) {
	if to.Events != nil {
		to.Events(Problem{Service: object.Name, UID: object.UID, Reason: reason, Message: message})
	}
}

// RaiseOnNode raises an Event on the Node, and logs nothing.
func (to Reporter) RaiseOnNode(reason Reason, message string) {
	to.Raise(&cluster.Service{}, reason, message)
}

// Discard is an Observer that counts nothing.
var Discard Observer = discard{}

type discard struct{}

func (discard) Synced(Sync)                    {}
func (discard) Repaired(Part, int)             {}
func (discard) Failed(Part)                    {}
func (discard) Swept(time.Duration, int, int)  {}
func (discard) Detected(int, bool)             {}
func (discard) Assigned(ipvs.Key, ServicePort) {}
func (discard) Exported(ipvs.Key, plan.Claim)  {}

func (discard) Rejected(cluster.Name, RejectionReason, uint64) {}
func (discard) ForgetRejected(cluster.Name)                    {}
