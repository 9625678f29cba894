package proxier

import (
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func TestTheOlderServiceHasAContestedAddressUntilItGoes(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.fake.setConnections(podA, 1, 0)
		r.fake.setConnections(podB, 1, 0)
		r.startWith(put(svc("api", apiIP, externalIP(publicIP), created(2))), endpoints("api", ready(podB)))
		r.apply(put(svc("web", webIP, externalIP(publicIP), created(1))), endpoints("web", ready(podA)))
		r.expectWeights(tcp(publicIP), weights{podA: 1})

		r.apply(endpoints("api", ready(podC)))
		r.expectWeights(tcp(publicIP), weights{podA: 1})
		expect(t, "warnings", r.logs.FilterMessage("Service has a problem").Len(), 1)

		r.apply(remove("web"))
		r.expectWeights(tcp(publicIP), weights{podC: 1})
		r.expectAsFresh()
	})
}

func TestAnExternalIPCannotTakeAClusterIP(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		r.startWith(
			put(svc("api", apiIP, externalIP(webIP), created(1))), endpoints("api", ready(podB)),
			put(svc("web", webIP, created(2))), endpoints("web", ready(podA)))
		r.expectWeights(tcp(webIP), weights{podA: 1})
	})
}

func TestASharedAddressStaysUntilItsLastUserGoes(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP, externalIP(publicIP))), put(svc("api", apiIP, externalIP(publicIP), over(ipvs.UDP))))
		r.apply(remove("web"))
		expect(t, "bound", r.dump().addrs, ips(apiIP, publicIP))
		r.expectAsFresh()
		r.apply(remove("api"))
		expect(t, "bound", r.dump().addrs, nil)
	})
}
