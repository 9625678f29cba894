// Package rejection names the reasons for which our rules refuse or drop a packet. Package netfilter, which
// describes each reason, builds only on Linux. The plug-in, which also needs the names, builds everywhere.
package rejection

// Name is a reason as the metrics and the dump spell it.
type Name string

// The names. docs/rejections.md explains them.
const (
	NoEndpoint        Name = "no_endpoint"
	NoLocalEndpoint   Name = "no_local_endpoint"
	SourceRange       Name = "source_range"
	UndeclaredPort    Name = "undeclared_port"
	RefusedByEndpoint Name = "refused_by_endpoint"
	NotProgrammed     Name = "not_programmed"
	SchedulerChange   Name = "scheduler_change"
	FTPDataPort       Name = "source_port_20"
	NodeSelector      Name = "node_selector"
	InvalidSegment    Name = "invalid_segment"
	DirectReturn      Name = "direct_return"
)
