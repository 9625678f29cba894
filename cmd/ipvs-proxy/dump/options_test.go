package dump

import (
	"strings"
	"testing"
)

func TestANameWithItsNamespaceInEveryOrder(t *testing.T) {
	for _, mode := range []string{"", "--explain", "--explain --from pod", "--diff", "--connections", "--watch", "-o json", "-o ipvsadm", "--config=file"} {
		for _, namespace := range []string{"-n shop", "-nshop", "-n=shop", "--namespace shop", "--namespace=shop"} {
			for _, order := range []string{"N S M", "N M S", "S N M", "S M N", "M N S", "M S N"} {
				for _, name := range []string{"web", "shop/web"} {
					args := strings.NewReplacer("N", namespace, "S", name, "M", mode).Replace(order)
					if o, _, err := parse(strings.Fields(args)); err != nil || o.filter != (filter{namespace: "shop", name: "web"}) {
						t.Errorf("%s: got %+v and %v", args, o.filter, err)
					}
				}
			}
		}
	}
}
