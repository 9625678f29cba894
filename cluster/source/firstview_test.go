package source

import "testing"

func TestFirstViewWithNodesHasThemThoughNoServiceNeedsThem(t *testing.T) {
	backend := newFakeServer(t, true)
	backend.apply(serviceYAML("web", "10.0.0.1"), nodeYAML("n1", "10.9.0.1"), nodeYAML("n2", "10.9.0.2"))
	store, err := FirstViewWithNodes(t.Context(), apiFor(t, backend.ServeHTTP))
	must(t, err)
	check(t, "10.9.0.2", store.Peers().Kubelets["n2"].Addr().String())
}
