package main

import "strings"

// coreScenarios are the scenarios that --core runs. None of them needs kube-proxy or an earlier release, so they run on arm64 too.
var coreScenarios = []string{
	// The Service API.
	"TestColdKernelIsPreparedByInitOnly",
	"TestClusterIP",
	"TestExternalAddresses",
	"TestSCTP",
	"TestIPv6OnlyService",
	"TestAffinityKeepsAClientOnOneEndpoint",
	"TestPodReachesItself",
	"TestMasquerade",
	"TestServiceWithoutEndpointsRefuses",
	"TestPolicyExternalLocal",
	"TestHealthCheckFollowsLocalEndpoints",
	"TestGuardSourceRanges",
	"TestTerminatingEndpointDrains",
	"TestUDPMovesOffARemovedEndpoint",

	// Running the proxy on a node.
	"TestRestartAdoptsTheKernel",
	"TestDriftCoarseDamageNeedsNoAudit",
	"TestDumpBesideTheProxyNeedsNoFlags",
	"TestDumpPrintsWhatIPVSAdmDoes",
	"TestRejectionsAreCountedAndTraced",
	"TestExposureIsCleanedUp",
	"TestLegacyInputPolicyDrop",
	"TestLegacyForwardPolicyDrop",

	// The annotations.
	"TestBalancingWeightsHoldInShortRuns",
	"TestSharesOfAnotherServicesPods",
	"TestPerPacketSpreadsOneSocket",
	"TestPortRangesAreServedLikePorts",
	"TestExposureNodeSelector",
	"TestExposurePing",
	"TestSilentEndpointIsEjectedFromEveryFrontendAndReturns",
	"TestDirectConnectionsOutliveTheirFirstNode",
	"TestOffloadTakesOnlyLongFlows",
}

// corePattern matches the core scenarios, as a pattern for --run.
func corePattern() string { return "^(" + strings.Join(coreScenarios, "|") + ")$" }
