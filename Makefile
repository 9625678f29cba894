VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)

# Every static build uses these settings, the lab's too, so all share one build cache.
GO_BUILD := CGO_ENABLED=0 go build -trimpath
TEST_TAGS := kernel,e2e

# make passes these to the recipes in the environment, which spares a pattern a second round of quoting.
export RUN PROXY KERNEL
LAB_TEST := bin/lab test --run="$$RUN" --proxy="$$PROXY"

.PHONY: build demo test test-unit test-kernel test-e2e lint vet clean help bin/lab bin/demo
.NOTPARALLEL:

build: ## Build the static binary bin/ipvs-proxy
	$(GO_BUILD) -ldflags "-s -w -X main.version=$(VERSION)" -o bin/ipvs-proxy ./cmd/ipvs-proxy

demo: build bin/demo ## Watch the proxy balance, drain and clean up, with no cluster
	@if [ "$$(id -u)" = 0 ] && { [ -e /proc/net/ip_vs ] || modprobe -q ip_vs 2>/dev/null; }; then \
		bin/demo bin/ipvs-proxy; \
	else \
		$(MAKE) --no-print-directory bin/lab && bin/lab run bin/demo bin/ipvs-proxy; \
	fi

test: test-unit bin/lab ## Run the unit tests, then the kernel tests and scenarios in one guest
	$(LAB_TEST) --kernel-tests --scenarios $(PKG)

test-unit: ## Run the unit tests with the race detector [PKG=./config RUN=TestName]
	CGO_ENABLED=1 go test -race -run="$$RUN" $(or $(PKG),./...)

test-kernel: bin/lab ## Test the kernel packages in a guest [PKG=./ipvs RUN=TestName KERNEL=6.1]
	$(LAB_TEST) --kernel-tests $(PKG)

test-e2e: bin/lab ## Run the scenarios against a real API server [RUN=TestName KERNEL=6.1 PROXY=kube-proxy]
	$(LAB_TEST) --scenarios

lint: ## Run golangci-lint on all code and tests
	CGO_ENABLED=0 GOFLAGS="$$(go env GOFLAGS) -trimpath" golangci-lint run ./...

vet: ## Run go vet on all code and tests
	CGO_ENABLED=0 go vet -trimpath -tags $(TEST_TAGS) ./...

clean: ## Remove what was built
	rm -rf bin dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

bin/lab:
	$(GO_BUILD) -o $@ ./e2e/cmd/lab

bin/demo:
	$(GO_BUILD) -o $@ ./e2e/demo
