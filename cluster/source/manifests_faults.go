package source

import "go.uber.org/zap"

// maxLogged is how many faults of one sort are logged at a time.
const maxLogged = 20

// faults keeps the first maxLogged faults of one sort, and only counts the rest.
type faults[T any] struct {
	first []T
	more  int
}

func (f *faults[T]) add(fault T) {
	if len(f.first) < maxLogged {
		f.first = append(f.first, fault)
	} else {
		f.more++
	}
}

func (f *faults[T]) log(log *zap.Logger, one func(T)) {
	for _, fault := range f.first {
		one(fault)
	}
	if f.more > 0 {
		log.Warn("There are more of the same, which are not logged", zap.Int("count", f.more))
	}
}
