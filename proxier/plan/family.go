package plan

// PerFamily holds a value for each IP family.
type PerFamily[T any] struct{ IPv4, IPv6 T }

// Of returns a pointer to the IPv6 value if ipv6 is set, and otherwise to the IPv4 value.
func (p *PerFamily[T]) Of(ipv6 bool) *T {
	if ipv6 {
		return &p.IPv6
	}
	return &p.IPv4
}
