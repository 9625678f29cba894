package ipset

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// ErrWrongType reports a set that has the right name, but another type or family.
var ErrWrongType = errors.New("wrong type of set")

// ErrInUse reports that a set cannot be destroyed because rules refer to it.
var ErrInUse = errors.New("the set is in use by a rule or another set")

// The IPSET_ERR_* numbers, from <linux/netfilter/ipset/ip_set.h> and
// ip_set_hash.h, which the kernel returns in place of an errno.
const (
	errPrivate       unix.Errno = 4096
	errProtocol      unix.Errno = 4097
	errFindType      unix.Errno = 4098
	errMaxSets       unix.Errno = 4099
	errBusy          unix.Errno = 4100
	errExistSetname2 unix.Errno = 4101
	errTypeMismatch  unix.Errno = 4102
	errExist         unix.Errno = 4103
	errInvalidCIDR   unix.Errno = 4104
	errInvalidFamily unix.Errno = 4106
	errReferenced    unix.Errno = 4108
	errHashFull      unix.Errno = 4352 // for a bitmap, IPSET_ERR_BITMAP_RANGE
	errHashElem      unix.Errno = 4353
	errInvalidProto  unix.Errno = 4354
	errMissingProto  unix.Errno = 4355
)

var meanings = map[unix.Errno]string{
	unix.ENOENT:      "the set does not exist",
	unix.EBUSY:       "another program is reading the set",
	errProtocol:      "the request does not fit the set's type or the kernel's ipset protocol",
	errFindType:      "the kernel does not have this set type",
	errMaxSets:       "the kernel's limit on the number of sets is reached",
	errExistSetname2: "the second set does not exist",
	errTypeMismatch:  "the sets are of different types",
	errExist:         "the entry is already there, or already gone",
	errInvalidCIDR:   "the prefix length is invalid",
	errInvalidFamily: "the set type does not support this IP family",
	errHashFull:      "the set is full, or the entry is outside its range",
	errHashElem:      "the set cannot hold an all-zero entry",
	errInvalidProto:  "the protocol is invalid",
	errMissingProto:  "the protocol is missing",
}

// explain puts the kernel's answer into words, keeping the number in the chain.
func explain(err error) error {
	errno, ok := errors.AsType[unix.Errno](err)
	switch {
	case !ok:
		return err
	case errno == errBusy || errno == errReferenced:
		return fmt.Errorf("%w (%w)", ErrInUse, err)
	case meanings[errno] != "":
		return fmt.Errorf("%s (%w)", meanings[errno], err)
	case errno >= errPrivate:
		return fmt.Errorf("the kernel's ipset code refused it (%w)", err)
	}
	return err
}
