package xtables

import "reflect"

// FilterPoller notices changes to INPUT, FORWARD and our chain in the legacy filter tables, of which the kernel sends no notice.
type FilterPoller struct{ ipv4, ipv6 polled }

// polled is what the last poll saw of one family's table.
type polled struct {
	info  getInfo
	found Filter
}

// Changed reports whether anything has changed since the last call. A table that cannot be read counts as unchanged.
func (p *FilterPoller) Changed() bool {
	ipv4Changed := p.ipv4.update(ipv4)
	return p.ipv6.update(ipv6) || ipv4Changed
}

// update reads the entries only if the table's size has changed, or if it drops: a rule that moves behind our jump leaves the size as it was.
func (p *polled) update(f family) (changed bool) {
	if !f.has("filter") {
		return false
	}
	var info getInfo
	err := f.withSocket(func(fd int) (err error) {
		info, err = f.readInfo(fd, "filter")
		return err
	})
	if err != nil || info == p.info && !p.found.Drops() {
		return false
	}
	t, err := f.readFilter()
	if err != nil {
		return false
	}
	before := p.found
	*p = polled{info: t.info, found: t.describe()}
	return !reflect.DeepEqual(before, p.found)
}
