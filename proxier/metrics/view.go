package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// exportViewAge adds the gauge for the age of the proxy's view of the cluster. Each scrape reads the age from store.
func exportViewAge(f factory, store *cluster.Store) {
	f.auto.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "ipvs_proxy_view_age_seconds",
		Help: "Seconds since the proxy lost contact with the API server. 0 while it has contact.",
	}, func() float64 { return store.Age().Seconds() })
}
