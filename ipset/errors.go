package ipset

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// ErrWrongType reports a set that has the right name, but another type or family.
var ErrWrongType = errors.New("wrong type of set")

// ErrInUse reports that a set cannot be destroyed because rules refer to it.
var ErrInUse = errors.New("the set is in use by a rule or another set")

// The kernel returns IPSET_ERR_* numbers in place of an errno. These are from <linux/netfilter/ipset/ip_set_hash.h>.
const (
	errHashFull unix.Errno = nl.IPSET_ERR_TYPE_SPECIFIC + iota // for a bitmap, IPSET_ERR_BITMAP_RANGE
	errHashElem
	errInvalidProto
	errMissingProto
)

var meanings = map[unix.Errno]string{
	unix.ENOENT:                 "the set does not exist",
	unix.EBUSY:                  "another program is reading the set",
	nl.IPSET_ERR_PROTOCOL:       "the request does not fit the set's type or the kernel's ipset protocol",
	nl.IPSET_ERR_FIND_TYPE:      "the kernel does not have this set type",
	nl.IPSET_ERR_MAX_SETS:       "the kernel's limit on the number of sets is reached",
	nl.IPSET_ERR_EXIST_SETNAME2: "the second set does not exist",
	nl.IPSET_ERR_TYPE_MISMATCH:  "the sets are of different types",
	nl.IPSET_ERR_EXIST:          "the entry is already there, or already gone",
	nl.IPSET_ERR_INVALID_CIDR:   "the prefix length is invalid",
	nl.IPSET_ERR_INVALID_FAMILY: "the set type does not support this IP family",
	errHashFull:                 "the set is full, or the entry is outside its range",
	errHashElem:                 "the set cannot hold an all-zero entry",
	errInvalidProto:             "the protocol is invalid",
	errMissingProto:             "the protocol is missing",
}

// explain adds a description to an ipset error number, ENOENT or EBUSY. The result still wraps the number, for
// errors.Is. Any other error is returned unchanged.
func explain(err error) error {
	errno, ok := errors.AsType[unix.Errno](err)
	switch {
	case !ok:
		return err
	case errno == nl.IPSET_ERR_BUSY || errno == nl.IPSET_ERR_REFERENCED:
		return fmt.Errorf("%w (%w)", ErrInUse, err)
	case meanings[errno] != "":
		return fmt.Errorf("%s (%w)", meanings[errno], err)
	case errno >= nl.IPSET_ERR_PRIVATE:
		return fmt.Errorf("the kernel's ipset code refused it (%w)", err)
	}
	return err
}
