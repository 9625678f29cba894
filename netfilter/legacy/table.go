package legacy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// The socket options of ip_tables.h, which are also those of ip6_tables.h.
const (
	soGetInfo        = 64
	soGetEntries     = 65
	soSetReplace     = 64
	soSetAddCounters = 65
)

type tableName [32]byte

// getInfo is struct ipt_getinfo.
type getInfo struct {
	Name                 tableName
	ValidHooks           uint32
	HookEntry, Underflow [unix.NF_INET_NUMHOOKS]uint32 // the offsets of each built-in chain's first entry, and of its policy
	NumEntries, Size     uint32
}

// listHeader is struct ipt_get_entries and struct xt_counters_info, up to their lists.
type listHeader struct {
	Name   tableName
	Length uint32 // bytes in ipt_get_entries, and counters in xt_counters_info
	_      uint32
}

// replaceHeader is struct ipt_replace, up to its entries.
type replaceHeader struct {
	Name                         tableName
	ValidHooks, NumEntries, Size uint32
	HookEntry, Underflow         [unix.NF_INET_NUMHOOKS]uint32
	NumCounters                  uint32
	Counters                     uint64 // the address to which the kernel writes the old table's counters
}

type counters struct{ Packets, Bytes uint64 }

// rawTable is a table as the kernel keeps it.
type rawTable struct {
	Family Family
	info   getInfo
	raw    []byte
}

// names reports whether the table's bytes hold a C string that ends in name, such as a chain's name or a comment.
func (t rawTable) names(name string) bool { return bytes.Contains(t.raw, []byte(name+"\x00")) }

// PolicyDrops reports whether a built-in chain has the policy DROP. hook is the chain's NF_INET_ number.
func (t rawTable) PolicyDrops(hook int) bool {
	const sizeofStandardTarget = 40
	rest := t.raw[min(int(t.info.Underflow[hook]), len(t.raw)):]
	policy, err := t.Family.decodeEntries(rest[:min(t.Family.sizeofEntry+sizeofStandardTarget, len(rest))])
	return err == nil && len(policy) == 1 && policy[0].HasVerdict(VerdictDrop)
}

func (f Family) read(name string) (t rawTable, err error) {
	err = f.withSocket(func(fd int) error {
		// EAGAIN: the table was replaced between the two calls.
		for range 20 {
			if t, err = f.readOnce(fd, name); !errors.Is(err, unix.EAGAIN) {
				break
			}
		}
		return err
	})
	if err != nil {
		return rawTable{}, fmt.Errorf("read table %s of %s: %w", name, f.Program, err)
	}
	return t, nil
}

func (f Family) readInfo(fd int, name string) (getInfo, error) {
	var info getInfo
	copy(info.Name[:], name)
	raw := encode(info)
	if err := nlsock.Getsockopt(fd, f.level, soGetInfo, raw); err != nil {
		return getInfo{}, err
	}
	_, err := binary.Decode(raw, native, &info)
	return info, err
}

func (f Family) readOnce(fd int, name string) (rawTable, error) {
	info, err := f.readInfo(fd, name)
	if err != nil {
		return rawTable{}, err
	}
	t := rawTable{Family: f, info: info}
	header := encode(listHeader{Name: t.info.Name, Length: t.info.Size})
	request := make([]byte, len(header)+int(t.info.Size))
	copy(request, header)
	t.raw = request[len(header):]
	return t, nlsock.Getsockopt(fd, f.level, soGetEntries, request)
}

// rewrite replaces the table with a table that holds these entries. Packets see one table or
// the other. The caller must have held the xtables lock since it read the table.
func (t rawTable) rewrite(entries []Entry) error {
	size := 0
	first := map[string]uint32{}
	last := map[string]uint32{}
	for _, e := range entries {
		if _, begun := first[e.Chain]; !begun && !e.IsHead() {
			first[e.Chain] = uint32(size)
		}
		last[e.Chain] = uint32(size)
		size += len(e.Raw)
	}
	raw := make([]byte, 0, size)
	for _, e := range entries {
		raw = append(raw, e.Raw...)
		if verdict := raw[len(raw)-len(e.Target.Data):]; e.JumpsTo != "" {
			native.PutUint32(verdict, first[e.JumpsTo])
		} else if e.LeadsOn() {
			native.PutUint32(verdict, uint32(len(raw)))
		}
	}
	header := replaceHeader{
		Name: t.info.Name, ValidHooks: t.info.ValidHooks, NumCounters: t.info.NumEntries,
		NumEntries: uint32(len(entries)), Size: uint32(size),
	}
	for hook, chain := range builtins {
		header.HookEntry[hook] = first[chain]
		header.Underflow[hook] = last[chain]
	}

	err := t.Family.withSocket(func(fd int) error { return t.Family.replace(fd, header, raw, entries) })
	if err != nil {
		return fmt.Errorf("write table %s of %s: %w", cString(t.info.Name[:]), t.Family.Program, err)
	}
	return nil
}

// replace writes a table. The kernel starts the new table's counters at zero, so replace then adds the old table's counts to the entries that stayed.
func (f Family) replace(fd int, header replaceHeader, raw []byte, entries []Entry) error {
	old := make([]counters, header.NumCounters)
	var pinner runtime.Pinner
	pinner.Pin(&old[0])
	defer pinner.Unpin()
	header.Counters = uint64(uintptr(unsafe.Pointer(&old[0])))
	if err := unix.SetsockoptString(fd, f.level, soSetReplace, string(append(encode(header), raw...))); err != nil {
		return err
	}
	kept := make([]counters, len(entries))
	for i, e := range entries {
		if e.number > 0 {
			kept[i] = old[e.number-1]
		}
	}
	request := append(encode(listHeader{Name: header.Name, Length: header.NumEntries}), encode(kept)...)
	return unix.SetsockoptString(fd, f.level, soSetAddCounters, string(request))
}

func encode[T getInfo | listHeader | replaceHeader | []counters](value T) []byte {
	raw, _ := binary.Append(nil, native, value) // fails only for types without a fixed size
	return raw
}

func (f Family) withSocket(use func(fd int) error) error {
	fd, err := unix.Socket(f.domain, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	return use(fd)
}

// Outline is the size of a table, its number of entries, and where its built-in chains start and end.
// It is cheap to read, and changes with nearly every edit. The legacy backend sends no notifications.
type Outline struct{ info getInfo }

// Size returns the table's size in bytes.
func (o Outline) Size() uint32 { return o.info.Size }

// Outline returns the outline that the table had when it was read.
func (t rawTable) Outline() Outline { return Outline{t.info} }

// ReadOutlines reads the outlines of the tables nat and filter. A table that does not exist, or cannot be read, has the size 0.
func (f Family) ReadOutlines() (nat, filter Outline) {
	tables := f.tables()
	if len(tables) == 0 {
		return nat, filter
	}
	_ = f.withSocket(func(fd int) error {
		nat = f.readOutline(fd, tables, "nat")
		filter = f.readOutline(fd, tables, "filter")
		return nil
	})
	return nat, filter
}

// readOutline reads one table's Outline, if the table is among those that exist.
func (f Family) readOutline(fd int, existing []string, name string) Outline {
	if !slices.Contains(existing, name) {
		return Outline{}
	}
	info, err := f.readInfo(fd, name)
	if err != nil {
		return Outline{}
	}
	return Outline{info}
}
