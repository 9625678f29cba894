package manifests

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	logsapi "k8s.io/component-base/logs/api/v1"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// The parts of the schema's patterns. That for IPv6 checks the digits and the number of groups, but not the use of "::".
const (
	octet      = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	ipv4       = `(` + octet + `\.){3}` + octet
	ipv6       = `([0-9a-fA-F]{0,4}:){2,8}([0-9a-fA-F]{0,4}|` + ipv4 + `)`
	ipAddress  = ipv4 + `|` + ipv6 + `|\[` + ipv6 + `\]`
	portNumber = `(\d{1,4}|[0-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])`
	listenOn   = ipAddress + `|(` + ipv4 + `|\[` + ipv6 + `\]):` + portNumber
	ipv4Range  = ` *` + ipv4 + `/(3[0-2]|[12]?\d) *`
	ipv6Range  = ` *` + ipv6 + `/(12[0-8]|1[01]\d|[1-9]?\d) *`
	ipRange    = ipv4Range + `|` + ipv6Range

	decimal  = `(\d+\.?\d*|\.\d+)`
	duration = `0|(` + decimal + `(ns|us|µs|ms|s|m|h))+`
	quantity = decimal + `([KMGTPE]i|[numkMGTPE]|[eE][-+]?\d+)?`

	dnsLabel     = `[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?`
	dnsSubdomain = `[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?`
	labelValue   = `[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?`
	labelKey     = `(` + dnsSubdomain + `/)?` + labelValue
	mediaType    = `application/(json|yaml|cbor|vnd\.kubernetes\.protobuf)(;.*)?`
)

// A form narrows a schema to the values that the proxy, or Kubernetes, accepts.
type form func(*schema)

func oneOf(values ...string) form { return func(s *schema) { s.Enum = values } }

func matching(pattern string) form { return func(s *schema) { s.Pattern = "^(" + pattern + ")$" } }

func emptyOrMatching(pattern string) form { return matching(pattern + "|") }

func between(low, high json.Number) form {
	return func(s *schema) {
		s.Minimum = low
		s.Maximum = high
	}
}

func notNegative(s *schema) { s.Minimum = "0" }

// notBelowOneSecond refuses a duration such as 500ms or 0.5s for a timeout that the kernel counts in seconds.
func notBelowOneSecond(s *schema) {
	s.Not = &schema{Type: []string{"string"}, Pattern: `^([1-9]\d{0,2}(ns|us|µs|ms)|0?\.0*[1-9]\d*s)$`}
}

func hasKeysOfLabels(s *schema) { s.PropertyNames = &schema{Pattern: "^" + labelKey + "$"} }

// formsByType holds the forms that apply wherever a Go type is used.
var formsByType = map[reflect.Type][]form{
	reflect.TypeFor[metav1.Duration]():             {matching(duration)},
	reflect.TypeFor[logsapi.TimeOrMetaDuration]():  {matching(duration), notNegative},
	reflect.TypeFor[logsapi.VerbosityLevel]():      {notNegative},
	reflect.TypeFor[resource.Quantity]():           {matching(quantity), notNegative},
	reflect.TypeFor[resource.QuantityValue]():      {matching(quantity), notNegative},
	reflect.TypeFor[intstr.IntOrString]():          {matching(`(100|\d?\d)%`), notNegative},
	reflect.TypeFor[corev1.TolerationOperator]():   {oneOf("", "Exists", "Equal", "Lt", "Gt")},
	reflect.TypeFor[corev1.TaintEffect]():          {oneOf("", "NoSchedule", "PreferNoSchedule", "NoExecute")},
	reflect.TypeFor[corev1.NodeSelectorOperator](): {oneOf("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")},
	reflect.TypeFor[corev1.ResourceList](): {func(s *schema) {
		s.PropertyNames = &schema{Pattern: `^(cpu|memory|ephemeral-storage|hugepages-.+|.+/.+)$`}
	}},
	reflect.TypeFor[labels]():       {hasKeysOfLabels},
	reflect.TypeFor[annotations]():  {hasKeysOfLabels},
	reflect.TypeFor[valueOfLabel](): {emptyOrMatching(labelValue)},
}

// formsByPath holds the forms of single values, most of them in types that are not ours and so can have no tag.
// A key is the end of a value's path, in which "[]" stands for a list's element and "*" for a map's.
var formsByPath = map[string]form{
	"config.bindAddress":                     emptyOrMatching(ipAddress),
	"config.healthzBindAddress":              emptyOrMatching(listenOn),
	"config.metricsBindAddress":              emptyOrMatching(listenOn),
	"config.clusterCIDR":                     emptyOrMatching(ipv4Range + `(,` + ipv6Range + `)?|` + ipv6Range + `(,` + ipv4Range + `)?`),
	"config.nodePortAddresses.[]":            emptyOrMatching(`all|primary|localhost|` + ipRange),
	"config.ipvs.excludeCIDRs.[]":            emptyOrMatching(ipRange),
	"config.ipvs.scheduler":                  oneOf(append([]string{""}, ipvs.Schedulers...)...),
	"config.detectLocal.bridgeInterface":     matching(`[^/:\s]{0,15}`),
	"config.detectLocal.interfaceNamePrefix": matching(`[^/:\s]{0,15}`),
	"config.detectLocalMode": oneOf("", string(config.ClusterCIDR), string(config.NodeCIDR),
		string(config.BridgeInterface), string(config.InterfaceNamePrefix)),
	"config.logging.format":               oneOf("", "text", "json"),
	"config.clientConnection.contentType": emptyOrMatching(mediaType),
	"config.clientConnection.burst":       between("0", "2147483647"),
	"config.conntrack.maxPerCore":         between("0", "2147483647"),
	"config.conntrack.min":                between("0", "2147483647"),
	"config.oomScoreAdj":                  between("-1000", "1000"),
	"tcpTimeout":                          notBelowOneSecond,
	"tcpFinTimeout":                       notBelowOneSecond,
	"udpTimeout":                          notBelowOneSecond,
	"udpStreamTimeout":                    notBelowOneSecond,
	"tcpEstablishedTimeout":               notBelowOneSecond,
	"tcpCloseWaitTimeout":                 notBelowOneSecond,
	"masqueradeBit":                       between("0", "31"),

	"image.repository":         matching(`([-\w.]+(:\d+)?/|\[[0-9a-fA-F:]+\](:\d+)?/)?[a-z0-9][-a-z0-9_./]*`),
	"image.tag":                matching(`\w[-\w.]{0,127}(@[a-z0-9]+:[0-9a-f]{32,})?`),
	"imagePullSecrets.[].name": matching(dnsSubdomain),
	"priorityClassName":        emptyOrMatching(dnsSubdomain),
	"dashboard.namespace":      emptyOrMatching(dnsLabel),
	"tolerations.[].key":       emptyOrMatching(labelKey),
	"tolerations.[].value":     emptyOrMatching(labelValue),
	"matchExpressions.[].key":  matching(labelKey),
	"matchFields.[].key":       oneOf("metadata.name"),
	"claims.[].name":           matching(dnsLabel),
	"claims.[].request":        emptyOrMatching(dnsLabel),

	"matchExpressions.[].values.[]": emptyOrMatching(labelValue),
	"matchFields.[].values.[]":      matching(dnsSubdomain),

	"preferredDuringSchedulingIgnoredDuringExecution.[].weight": between("1", "100"),
}

// freeText lists the ends of the paths of the strings that have no form in the schema.
var freeText = []string{
	// templates/validate.yaml checks these.
	"apiServer.host", "config.clientConnection.kubeconfig",
	// Any text is valid in these.
	"extraArgs.[]", "podAnnotations.*", "dashboard.annotations.*", "config.clientConnection.acceptContentTypes",
	// The proxy ignores these.
	"config.hostnameOverride", "config.portRange", "config.showHiddenMetricsForVersion", "config.logging.vmodule.[].filePattern",
	"config.winkernel.networkName", "config.winkernel.rootHnsEndpointName", "config.winkernel.sourceVip",
}

// narrow applies the forms of a value's type and path to its schema.
func narrow(s *schema, typ reflect.Type, path string) {
	for _, apply := range formsByType[typ] {
		apply(s)
	}
	for end, apply := range formsByPath {
		if strings.HasSuffix(path, "."+end) {
			apply(s)
		}
	}
}

// leaves returns the schema of each value that holds no others, by its path.
func leaves(t *testing.T, s *schema, path string) map[string]*schema {
	found := map[string]*schema{}
	switch {
	case s.Items != nil:
		return leaves(t, s.Items, path+".[]")
	case s.Properties != nil:
		for name, property := range s.Properties {
			maps.Copy(found, leaves(t, property, path+"."+name))
		}
	case s.Additional != nil:
		var elements schema
		must(t, json.Unmarshal(s.Additional, &elements))
		return leaves(t, &elements, path+".*")
	default:
		found[path] = s
	}
	return found
}

// A string that a newer Kubernetes adds to its types fails here, until it has a form or is listed as free text.
func TestEveryStringHasAFormOrIsFreeText(t *testing.T) {
	var shipped schema
	must(t, json.Unmarshal([]byte(read(t, deploy+"/chart/values.schema.json")), &shipped))
	all := leaves(t, &shipped, "")
	for path, s := range all {
		free := slices.ContainsFunc(freeText, func(end string) bool { return strings.HasSuffix(path, "."+end) })
		if slices.Contains(s.Type, "string") && s.Enum == nil && s.Pattern == "" && !free {
			t.Errorf("%s accepts any text", path[1:])
		}
	}
	paths := slices.Collect(maps.Keys(all))
	for _, end := range slices.AppendSeq(slices.Clone(freeText), maps.Keys(formsByPath)) {
		if !slices.ContainsFunc(paths, func(path string) bool { return strings.HasSuffix(path, "."+end) }) {
			t.Errorf("no value's path ends in %s", end)
		}
	}
}
