package metrics

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

func TestTheViewsAgeIsReadAtEachScrape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := cluster.NewStore()
		m := New(store, "v1")
		want := func(seconds float64) {
			t.Helper()
			families, err := m.registry.Gather()
			for _, family := range families {
				if family.GetName() == "ipvs_proxy_view_age_seconds" && family.GetMetric()[0].GetGauge().GetValue() == seconds {
					return
				}
			}
			t.Errorf("ipvs_proxy_view_age_seconds is not %v (%v)", seconds, err)
		}
		time.Sleep(time.Hour)
		want(0)
		store.SetOutOfContactSince(time.Now())
		time.Sleep(90 * time.Second)
		want(90)
	})
}
