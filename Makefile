ifndef VERSION
VERSION := $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
# "make release" reads VERSION from the environment, and must not get this default.
unexport VERSION
endif
IMAGE ?= localhost/ipvs-proxy:dev
ARCH ?= $(shell go env GOARCH)
ARCHES ?= amd64 arm64
KERNELS ?= 5.10 6.12 newest
PLUGIN_PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64 windows-amd64
PREFIX ?= /usr/local
PLUGIN_DIR := dist
RELEASE_PARENT := dist
PROXY_BINARIES := $(ARCHES:%=bin/linux-%/ipvs-proxy)
PLUGIN_BINARIES := $(foreach platform,$(PLUGIN_PLATFORMS),bin/$(platform)/kubectl-ipvs$(if $(filter windows-%,$(platform)),.exe))

# Every static build uses these settings, the lab's too, so all share one build cache.
GO_BUILD := CGO_ENABLED=0 go build -trimpath
# A binary that we ship runs on every processor of its architecture. It has the same bytes with and without a .git folder.
GO_BUILD_SHIPPED := GOAMD64=v1 GOARM64=v8.0 $(GO_BUILD) -buildvcs=false
LDFLAGS := -s -w -X github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/app.version=$(VERSION)
PLUGIN_LDFLAGS := -s -w -X main.version=$(VERSION)
ARM64_PACKAGES := ./ipvs ./ipset ./conntrack ./host ./internal/nlsock ./netfilter/nft ./netfilter/legacy ./netfilter/hostfirewall ./proxier/outlier
TEST_TAGS := kernel,e2e,cluster,soak,release,neighbours

# make passes these to the recipes in the environment, which spares a pattern a second round of quoting.
export RUN PROXY KERNEL NEIGHBOURS
LAB_TEST := bin/lab test --run="$$RUN" --proxy="$$PROXY"
CLUSTER_TEST := CGO_ENABLED=0 go test -trimpath -vet=off -tags cluster -count=1 -timeout=40m -v

.PHONY: build install image dist demo test test-unit test-histories test-kernel update-ruleset test-e2e test-kernels test-cluster test-neighbours test-release soak bench lint vet clean help
.PHONY: plugin install-plugin dist-plugin bench-plugin release test-workflows test-arm64 pictures
.PHONY: bin/lab bin/bench bin/demo bin/dist FORCE
.NOTPARALLEL:

build: ## Build the proxy, as bin/ipvs-proxy
	$(GO_BUILD) -ldflags "$(LDFLAGS)" -o bin/ipvs-proxy ./cmd/ipvs-proxy

install: build ## Install the proxy in /usr/local/bin [PREFIX=DIR DESTDIR=DIR]
	install -D -m 755 bin/ipvs-proxy "$(DESTDIR)$(PREFIX)/bin/ipvs-proxy"

plugin: ## Build the kubectl plug-in for this machine, as bin/kubectl-ipvs
	$(GO_BUILD) -ldflags "$(PLUGIN_LDFLAGS)" -o bin/ ./cmd/kubectl-ipvs

# kubectl runs kubectl_complete-ipvs to complete the plug-in's arguments.
install-plugin: plugin ## Install the plug-in and its shell completion in /usr/local/bin [PREFIX=DIR DESTDIR=DIR]
	mkdir -p "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 bin/kubectl-ipvs "$(DESTDIR)$(PREFIX)/bin/kubectl-ipvs"
	ln -sf kubectl-ipvs "$(DESTDIR)$(PREFIX)/bin/kubectl_complete-ipvs"

dist-plugin: ## Build the plug-in for Linux, macOS and Windows, in dist/OS-ARCH [PLUGIN_PLATFORMS=darwin-arm64]
	for platform in $(PLUGIN_PLATFORMS); do \
		GOOS=$${platform%-*} GOARCH=$${platform#*-} $(GO_BUILD_SHIPPED) -ldflags "$(PLUGIN_LDFLAGS)" -o $(PLUGIN_DIR)/$$platform/ ./cmd/kubectl-ipvs || exit; \
	done

image: bin/dist $(ARCH:%=bin/linux-%/ipvs-proxy) ## Build the container image, as dist/ipvs-proxy.tar [IMAGE=NAME:TAG ARCH="amd64 arm64"]
	@mkdir -p dist
	bin/dist image dist/ipvs-proxy.tar "$(IMAGE)" "$(VERSION)" $(filter bin/linux-%,$^)

dist: bin/dist $(PROXY_BINARIES) ## Pack the proxy with deploy/ and the manual, in dist/ [ARCHES=amd64]
	@mkdir -p dist
	for arch in $(ARCHES); do bin/dist archive bin/linux-$$arch/ipvs-proxy "dist/ipvs-proxy-$(VERSION)-linux-$$arch.tar.gz" || exit; done
	cd dist && sha256sum $(foreach arch,$(ARCHES),"ipvs-proxy-$(VERSION)-linux-$(arch).tar.gz") >SHA256SUMS

# bin/dist reads the parameters from the environment. VERSION=1.2.3 and VERSION=v1.2.3 give the same release.
release: bin/dist ## Write all files of a release to dist/release. Needs VERSION=v1.2.3 REGISTRY=HOST/PATH DOWNLOAD_URL=URL [DOCS_URL=URL]
	@bin/dist parameters
	$(MAKE) --no-print-directory $(PROXY_BINARIES) dist-plugin PLUGIN_DIR=bin VERSION="v$${VERSION#v}"
	bin/dist release $(RELEASE_PARENT) $(PROXY_BINARIES) $(PLUGIN_BINARIES)

demo: build bin/demo ## Run a short demonstration of the proxy. It needs no cluster
	@if [ "$$(id -u)" = 0 ] && { [ -e /proc/net/ip_vs ] || modprobe -q ip_vs 2>/dev/null; }; then \
		bin/demo bin/ipvs-proxy; \
	else \
		$(MAKE) --no-print-directory bin/lab && bin/lab run bin/demo bin/ipvs-proxy; \
	fi

test: test-unit bin/lab ## Run the unit tests, the kernel tests and the quick scenarios [PKG=./ipvs RUN=TestName]
	$(LAB_TEST) --kernel-tests --scenarios $(if $(RUN),,--short) $(PKG)

# Go 1.26 runs all due timers of a synctest bubble in one context of the race detector, which crashes
# if two threads use it at once. On one CPU none can, and races are still found: it goes by order, not by overlap.
test-unit: ## Run the unit tests with the race detector [PKG=./config RUN=TestName]
	CGO_ENABLED=1 go test -race -cpu=1 -run="$$RUN" $(or $(PKG),./...)

# rapid takes the seed 0 for "draw one".
test-histories: ## Test the proxier with new random sequences of changes [HISTORIES=1000 SEED=N]
	go test -count=1 -timeout=0 -run=TestAnyHistoryEndsAsAFreshStart ./proxier -rapid.checks=$(or $(HISTORIES),1000) -rapid.seed=$(or $(SEED),0)

test-kernel: bin/lab ## Test the kernel packages in a virtual machine [PKG=./ipvs RUN=TestName KERNEL=6.1]
	$(LAB_TEST) --kernel-tests $(PKG)

# The guest cannot change the host's files, so the test prints the ruleset when it differs.
update-ruleset: bin/lab ## Rewrite netfilter/testdata/ruleset.nft after a change of the nftables rules
	bin/lab test --kernel-tests --run=TestGoldenRuleset ./netfilter >bin/ruleset.log || \
		{ sed -n 's/^ *ruleset>//p' bin/ruleset.log >bin/ruleset.nft; test -s bin/ruleset.nft && mv bin/ruleset.nft netfilter/testdata/; } || \
		{ cat bin/ruleset.log; exit 1; }

test-e2e: bin/lab ## Run all scenarios, with real packets and a real API server [RUN=TestName KERNEL=6.1 PROXY=kube-proxy]
	$(LAB_TEST) --scenarios

test-kernels: bin/lab ## Run the scenarios and the kernel tests on several Linux versions [KERNELS="5.10 newest" RUN=TestName]
	@failed=; for kernel in $(KERNELS); do \
		KERNEL=$$kernel $(LAB_TEST) --kernel-tests --scenarios $(PKG) || failed="$$failed $$kernel"; \
	done; \
	if [ -n "$$failed" ]; then echo "failed on Linux$$failed"; exit 1; fi

test-arm64: bin/lab ## Run the core scenarios and the quick kernel tests in an emulated arm64 machine [RUN=TestName PKG=./...]
	$(LAB_TEST) --arch=arm64 --kernel-tests --scenarios $(if $(RUN),,--core) $(or $(PKG),$(ARM64_PACKAGES))

test-cluster: override IMAGE = localhost/ipvs-proxy:dev
test-cluster: image ## Test the image and the manifests with a real kubelet [RUN=TestName KERNEL=6.1]
	$(CLUSTER_TEST) -run="$$RUN" ./e2e/cluster -image=$(CURDIR)/dist/ipvs-proxy.tar

pictures: override IMAGE = localhost/ipvs-proxy:dev
pictures: image ## Draw docs/kubectl-ipvs.svg from the plug-in's output on a real cluster
	$(CLUSTER_TEST) -run='^TestPlugin$$' ./e2e/cluster -image=$(CURDIR)/dist/ipvs-proxy.tar -pictures=$(CURDIR)/docs

test-neighbours: bin/lab ## Test the proxy together with Felix, kube-router, flannel and MetalLB [NEIGHBOURS=DIR RUN=TestMetalLB KERNEL=6.1]
	$(LAB_TEST) --neighbours="$$NEIGHBOURS"

test-release: ## Make a release and install it. Also test the Dockerfile and the systemd unit. Needs root [RUN=TestDockerfile]
	CGO_ENABLED=0 go test -trimpath -vet=off -tags release -count=1 -timeout=60m -v -run="$$RUN" ./tools/dist
	$(MAKE) --no-print-directory release RELEASE_PARENT=bin/test VERSION=v0.0.0-test REGISTRY=registry.invalid/team DOWNLOAD_URL=https://download.invalid
	CGO_ENABLED=0 go test -trimpath -vet=off -tags cluster,release -count=1 -timeout=20m -v -run="$${RUN:-TestInstallFromTheRelease}" ./e2e/cluster -release=$(CURDIR)/bin/test/release

test-workflows: ## Check the GitHub Actions workflows with actionlint
	go test -count=1 -run=TestWorkflows ./e2e/cluster/manifests

soak: bin/lab ## Run a long test that looks for lost connections and leaks [DURATION=10m KERNEL=6.1]
	$(LAB_TEST) --soak="$(or $(DURATION),10m)"

option = $(if $($(1)),--$(2)="$($(1))")
bench: bin/bench ## Compare the speed with kube-proxy and with no proxy; see docs/testing.md [SIZES=100,2000 PEERS=none BASELINE=COMMIT OUT=DIR]
	bin/bench $(strip $(call option,SIZES,sizes) $(call option,PEERS,peers) $(call option,BASELINE,baseline) $(call option,PEER_MAX,peer-max) \
		$(call option,RATE_PEER_SIZES,rate-peer-sizes) $(call option,EXTRAS_SIZE,extras-size) $(call option,EXTRAS,extras) \
		$(call option,ONLY,only) $(call option,NFT,nft) $(call option,OUT,out) $(call option,MERGE,merge) $(call option,PROFILE,profile) $(call option,PROXY,proxy))

bench-plugin: ## Measure the plug-in's time and memory with 300 simulated nodes. Needs Linux
	CGO_ENABLED=0 GOFLAGS="$$(go env GOFLAGS) -trimpath" go test -run='^$$' -bench=ThreeHundredNodes -benchtime=1x ./cmd/kubectl-ipvs

# The linter's cache holds the paths of files, so one that checkouts share reports on another's, past every exclusion.
lint: ## Run golangci-lint on all code and tests
	GOLANGCI_LINT_CACHE=$(CURDIR)/bin/lint-cache CGO_ENABLED=0 GOFLAGS="$$(go env GOFLAGS) -trimpath" golangci-lint run ./...

vet: ## Run go vet on all code and tests
	CGO_ENABLED=0 go vet -trimpath -tags $(TEST_TAGS) ./...

clean: ## Delete bin/ and dist/
	rm -rf bin dist

help: ## List these targets. Optional variables are in brackets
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
	GOOS=linux GOARCH=$* $(GO_BUILD_SHIPPED) -ldflags "$(LDFLAGS)" -o $@ ./cmd/ipvs-proxy
