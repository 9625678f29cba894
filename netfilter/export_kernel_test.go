//go:build kernel

package netfilter

// These helpers are for the tests in package netfilter_test. Only those tests may import the features, which import this package.
var (
	BaseConfig, CountedSets                     = testConfig, countedSets
	Installed, WithFrontends                    = installed, withFrontends
	Must, WantFate, TCP                         = must, wantFate, tcp
	ClusterIPKey, BalancerKey, EndpointAddrPort = clusterIP, balancer, endpoint
)

const Refusal = refusal
