ifndef VERSION
VERSION := $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
endif
IMAGE ?= localhost/ipvs-proxy:dev
ARCH ?= $(shell go env GOARCH)
ARCHES ?= amd64 arm64
KERNELS ?= 5.10 6.12 newest
PLUGIN_PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64 windows-amd64
PREFIX ?= /usr/local

# Every static build uses these settings, the lab's too, so all share one build cache.
GO_BUILD := CGO_ENABLED=0 go build -trimpath
LDFLAGS := -s -w -X github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/app.version=$(VERSION)
PLUGIN_LDFLAGS := -s -w -X main.version=$(VERSION)
TEST_TAGS := kernel,e2e,cluster,soak,release,neighbours

# make passes these to the recipes in the environment, which spares a pattern a second round of quoting.
export RUN PROXY KERNEL NEIGHBOURS
LAB_TEST := bin/lab test --run="$$RUN" --proxy="$$PROXY"

.PHONY: build install image dist demo test test-unit test-histories test-kernel update-ruleset test-e2e test-kernels test-cluster test-neighbours test-release soak bench lint vet clean help
.PHONY: plugin install-plugin dist-plugin bench-plugin
.PHONY: bin/lab bin/bench bin/demo bin/dist FORCE
.NOTPARALLEL:

build: ## Build the static binary bin/ipvs-proxy
	$(GO_BUILD) -ldflags "$(LDFLAGS)" -o bin/ipvs-proxy ./cmd/ipvs-proxy

install: build ## Install the binary in /usr/local/bin [PREFIX=DIR DESTDIR=DIR]
	install -D -m 755 bin/ipvs-proxy "$(DESTDIR)$(PREFIX)/bin/ipvs-proxy"

plugin: ## Build the kubectl plug-in bin/kubectl-ipvs for this machine
	$(GO_BUILD) -ldflags "$(PLUGIN_LDFLAGS)" -o bin/ ./cmd/kubectl-ipvs

# kubectl runs kubectl_complete-ipvs to complete the plug-in's arguments.
install-plugin: plugin ## Install the plug-in and its shell completion in /usr/local/bin [PREFIX=DIR DESTDIR=DIR]
	mkdir -p "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 bin/kubectl-ipvs "$(DESTDIR)$(PREFIX)/bin/kubectl-ipvs"
	ln -sf kubectl-ipvs "$(DESTDIR)$(PREFIX)/bin/kubectl_complete-ipvs"

dist-plugin: ## Build the plug-in for Linux, macOS and Windows, into dist/OS-ARCH [PLUGIN_PLATFORMS=darwin-arm64]
	for platform in $(PLUGIN_PLATFORMS); do \
		GOOS=$${platform%-*} GOARCH=$${platform#*-} $(GO_BUILD) -ldflags "$(PLUGIN_LDFLAGS)" -o dist/$$platform/ ./cmd/kubectl-ipvs || exit; \
	done

image: bin/dist $(ARCH:%=bin/linux-%/ipvs-proxy) ## Write the OCI archive dist/ipvs-proxy.tar [IMAGE=NAME:TAG ARCH="amd64 arm64"]
	@mkdir -p dist
	bin/dist image dist/ipvs-proxy.tar "$(IMAGE)" "$(VERSION)" $(filter bin/linux-%,$^)

dist: $(ARCHES:%=dist/ipvs-proxy-$(VERSION)-linux-%.tar.gz) ## Write archives of the binary and deploy/, and their checksums, to dist [ARCHES=amd64]
	cd dist && sha256sum $(^F) >SHA256SUMS

demo: build bin/demo ## Watch the proxy balance, drain, split and explain, with no cluster
	@if [ "$$(id -u)" = 0 ] && { [ -e /proc/net/ip_vs ] || modprobe -q ip_vs 2>/dev/null; }; then \
		bin/demo bin/ipvs-proxy; \
	else \
		$(MAKE) --no-print-directory bin/lab && bin/lab run bin/demo bin/ipvs-proxy; \
	fi

test: test-unit bin/lab ## Run the unit tests, then the kernel tests and all but the slow scenarios in one guest
	$(LAB_TEST) --kernel-tests --scenarios $(if $(RUN),,--short) $(PKG)

# Go 1.26 runs all due timers of a synctest bubble in one context of the race detector, which crashes
# if two threads use it at once. On one CPU none can, and races are still found: it goes by order, not by overlap.
test-unit: ## Run the unit tests with the race detector [PKG=./config RUN=TestName]
	CGO_ENABLED=1 go test -race -cpu=1 -run="$$RUN" $(or $(PKG),./...)

# rapid takes the seed 0 for "draw one".
test-histories: ## Run the proxier's property test with new seeds [HISTORIES=1000 SEED=N]
	go test -count=1 -timeout=0 -run=TestAnyHistoryEndsAsAFreshStart ./proxier -rapid.checks=$(or $(HISTORIES),1000) -rapid.seed=$(or $(SEED),0)

test-kernel: bin/lab ## Test the kernel packages in a guest [PKG=./ipvs RUN=TestName KERNEL=6.1]
	$(LAB_TEST) --kernel-tests $(PKG)

# The guest cannot change the host's files, so the test prints the ruleset when it differs.
update-ruleset: bin/lab ## Rewrite netfilter/testdata/ruleset.nft from what nft prints in a guest
	bin/lab test --kernel-tests --run=TestGoldenRuleset ./netfilter >bin/ruleset.log || \
		{ sed -n 's/^ *ruleset>//p' bin/ruleset.log >bin/ruleset.nft; test -s bin/ruleset.nft && mv bin/ruleset.nft netfilter/testdata/; } || \
		{ cat bin/ruleset.log; exit 1; }

test-e2e: bin/lab ## Run the scenarios against a real API server [RUN=TestName KERNEL=6.1 PROXY=kube-proxy]
	$(LAB_TEST) --scenarios

test-kernels: bin/lab ## Run the scenarios and kernel tests on each kernel, from a cold start [KERNELS="5.10 newest" RUN=TestName]
	@failed=; for kernel in $(KERNELS); do \
		KERNEL=$$kernel $(LAB_TEST) --kernel-tests --scenarios $(PKG) || failed="$$failed $$kernel"; \
	done; \
	if [ -n "$$failed" ]; then echo "failed on Linux$$failed"; exit 1; fi

test-cluster: override IMAGE = localhost/ipvs-proxy:dev
test-cluster: image ## Run the image and deploy/ under a real kubelet [RUN=TestName KERNEL=6.1]
	CGO_ENABLED=0 go test -trimpath -vet=off -tags cluster -count=1 -timeout=40m -v -run="$$RUN" ./e2e/cluster -image=$(CURDIR)/dist/ipvs-proxy.tar

test-neighbours: bin/lab ## Run beside the real Felix, kube-router, flannel and MetalLB [NEIGHBOURS=DIR RUN=TestMetalLB KERNEL=6.1]
	$(LAB_TEST) --neighbours="$$NEIGHBOURS"

test-release: ## Test the archives, the Dockerfile and the systemd unit, as root [RUN=TestDockerfile]
	CGO_ENABLED=0 go test -trimpath -vet=off -tags release -count=1 -timeout=30m -v -run="$$RUN" ./tools/dist

soak: bin/lab ## Look for lost connections and leaks under updates, restarts and outages [DURATION=10m KERNEL=6.1]
	$(LAB_TEST) --soak="$(or $(DURATION),10m)"

option = $(if $($(1)),--$(2)="$($(1))")
bench: bin/bench ## Measure against kube-proxy and the bare kernel [SIZES=100,2000 PEERS=none BASELINE=COMMIT OUT=DIR; see docs/testing.md]
	bin/bench $(strip $(call option,SIZES,sizes) $(call option,PEERS,peers) $(call option,BASELINE,baseline) $(call option,PEER_MAX,peer-max) \
		$(call option,RATE_PEER_SIZES,rate-peer-sizes) $(call option,EXTRAS_SIZE,extras-size) $(call option,EXTRAS,extras) \
		$(call option,ONLY,only) $(call option,NFT,nft) $(call option,OUT,out) $(call option,MERGE,merge) $(call option,PROFILE,profile) $(call option,PROXY,proxy))

bench-plugin: ## Measure the plug-in's time and memory against 300 stand-in nodes, on Linux
	CGO_ENABLED=0 GOFLAGS="$$(go env GOFLAGS) -trimpath" go test -run='^$$' -bench=ThreeHundredNodes -benchtime=1x ./cmd/kubectl-ipvs

# The linter's cache holds the paths of files, so one that checkouts share reports on another's, past every exclusion.
lint: ## Run golangci-lint on all code and tests
	GOLANGCI_LINT_CACHE=$(CURDIR)/bin/lint-cache CGO_ENABLED=0 GOFLAGS="$$(go env GOFLAGS) -trimpath" golangci-lint run ./...

vet: ## Run go vet on all code and tests
	CGO_ENABLED=0 go vet -trimpath -tags $(TEST_TAGS) ./...

clean: ## Remove what was built
	rm -rf bin dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

bin/lab:
	$(GO_BUILD) -o $@ ./e2e/cmd/lab

bin/bench:
	$(GO_BUILD) -o $@ ./e2e/bench

bin/demo:
	$(GO_BUILD) -o $@ ./e2e/demo

bin/dist:
	$(GO_BUILD) -o $@ ./tools/dist

.PRECIOUS: bin/linux-%/ipvs-proxy
bin/linux-%/ipvs-proxy: FORCE
	GOOS=linux GOARCH=$* $(GO_BUILD) -ldflags "$(LDFLAGS)" -o $@ ./cmd/ipvs-proxy

dist/ipvs-proxy-$(VERSION)-linux-%.tar.gz: bin/linux-%/ipvs-proxy bin/dist
	@mkdir -p dist
	bin/dist archive $< $@
