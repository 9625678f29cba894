package metrics

import (
	"fmt"
	"io"
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/component-base/metrics/legacyregistry"
	_ "k8s.io/component-base/metrics/prometheus/restclient" // hooks rest_client_* into legacyregistry
	"k8s.io/kube-proxy/config/v1alpha1"
	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/config"
)

// ScrapeHandler serves only /metrics. It is meant for an address that other hosts can reach.
func (m *Metrics) ScrapeHandler() *http.ServeMux {
	// Kubernetes's registry has the Go and process collectors too.
	all := prometheus.Gatherers{m.registry, legacyregistry.DefaultGatherer}
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(all, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	return mux
}

// Handler serves the routes of metricsBindAddress.
func (m *Metrics) Handler(cfg *config.Config) http.Handler {
	mux := m.ScrapeHandler()
	slis, pinged := newSLIs(m.started)
	mux.Handle("/metrics/slis", promhttp.HandlerFor(slis, promhttp.HandlerOpts{}))
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) {
		pinged()
		respond(w, plainText, "ok")
	})
	mux.HandleFunc("/statusz", m.serveStatus)
	mux.HandleFunc("/flagz", func(w http.ResponseWriter, _ *http.Request) { serveFlags(w, cfg) })
	mux.HandleFunc("/proxyMode", func(w http.ResponseWriter, _ *http.Request) { respond(w, plainText, "ipvs") })
	mux.HandleFunc("/configz", func(w http.ResponseWriter, _ *http.Request) { serveConfig(w, cfg) })
	if cfg.Profiling {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	return mux
}

// CountHealth counts the answers that next gives to /healthz and /livez.
func (m *Metrics) CountHealth(next http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", next)
	mux.Handle("/healthz", promhttp.InstrumentHandlerCounter(m.healthz, next))
	mux.Handle("/livez", promhttp.InstrumentHandlerCounter(m.livez, next))
	return mux
}

func serveConfig(w http.ResponseWriter, cfg *config.Config) {
	document, err := cfg.Marshal()
	if err == nil {
		document, err = yaml.YAMLToJSON(document)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	respond(w, "application/json", fmt.Sprintf("{%q:%s}", v1alpha1.GroupName, document))
}

const plainText = "text/plain; charset=utf-8"

func respond(w http.ResponseWriter, contentType, body string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = io.WriteString(w, body) // fails only when the client has gone
}
