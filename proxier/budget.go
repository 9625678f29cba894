package proxier

// budget is the share of a sync's allowance for slow work that has been spent. It starts at 0, and is used up at 1 or more.
//
// Work that would hold other changes up is spread over several syncs. Between two syncs the loop takes new changes.
// Each class of such work still gets one step in every sync, so that no class can starve another.
type budget float64

// Each of these amounts uses up the budget of one sync.
const (
	// objectsPerSync counts the virtual servers, real servers and source ranges of large Services.
	objectsPerSync = 1024
	// schedulersPerSync counts changes of a scheduler. Each waits for an RCU grace period.
	schedulersPerSync = 8
	// recreationsPerSync counts real servers that are deleted and created again. Each has the kernel build a hash table twice.
	recreationsPerSync = 32
)

// spend pays for some steps, of which perSync would fill a sync.
func (b *budget) spend(steps, perSync int) { *b += budget(steps) / budget(perSync) }

// allows returns how many steps the rest of the budget pays for, but at least one.
func (b budget) allows(perSync int) int { return max(1, int((1-b)*budget(perSync))) }
