version: "2"

run:
  build-tags: [kernel, e2e, cluster, soak, release, neighbours]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    depguard:
      rules:
        small-binary:
          deny:
            - pkg: k8s.io/kubernetes
              desc: it is not a library
            - pkg: k8s.io/client-go/kubernetes$
              desc: the clientset links every API group; use a REST client
        no-kubernetes:
          files: ["**/ipvs/*.go", "**/ipset/*.go", "**/conntrack/*.go", "**/healthcheck/*.go"]
          deny:
            - pkg: k8s.io
              desc: this package must be usable without Kubernetes
        # A folder imports only folders in later rows of the table in docs/architecture.md.
        # From the bottom up, each of these rules lists what its packages may import from the project.
        internal:
          files: ["${base-path}/internal/**", "!$test"]
          deny: &project
            - pkg: github.com/ipvs-proxy/ipvs-proxy/
              desc: imports point one way; see docs/architecture.md
        kernel:
          files: ["${base-path}/ipvs/*.go", "${base-path}/ipset/*.go", "${base-path}/conntrack/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/internal/
          deny: *project
        config-and-healthcheck:
          files: ["${base-path}/config/*.go", "${base-path}/healthcheck/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/internal/
          deny: *project
        host:
          files: ["${base-path}/host/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/config
            - github.com/ipvs-proxy/ipvs-proxy/ipvs
            - github.com/ipvs-proxy/ipvs-proxy/internal/
          deny: *project
        cluster:
          files: ["${base-path}/cluster/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/cluster
            - github.com/ipvs-proxy/ipvs-proxy/ipvs
            - github.com/ipvs-proxy/ipvs-proxy/internal/
          deny: *project
        netfilter:
          files: ["${base-path}/netfilter/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/netfilter
            - github.com/ipvs-proxy/ipvs-proxy/host
            - github.com/ipvs-proxy/ipvs-proxy/ipvs
            - github.com/ipvs-proxy/ipvs-proxy/ipset
            - github.com/ipvs-proxy/ipvs-proxy/internal/
          deny: *project
        plan:
          files: ["${base-path}/proxier/plan/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/cluster$
            - github.com/ipvs-proxy/ipvs-proxy/config
            - github.com/ipvs-proxy/ipvs-proxy/ipvs
          deny: *project
        metrics:
          files: ["${base-path}/proxier/metrics/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/proxier/plan
            - github.com/ipvs-proxy/ipvs-proxy/cluster$
            - github.com/ipvs-proxy/ipvs-proxy/config
            - github.com/ipvs-proxy/ipvs-proxy/ipvs
            - github.com/ipvs-proxy/ipvs-proxy/internal/
          deny: *project
        beside-the-loop:
          files: ["${base-path}/proxier/feature/*.go", "${base-path}/proxier/prober/*.go", "${base-path}/proxier/halfclose/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/proxier/metrics
            - github.com/ipvs-proxy/ipvs-proxy/proxier/plan
            - github.com/ipvs-proxy/ipvs-proxy/netfilter
            - github.com/ipvs-proxy/ipvs-proxy/cluster$
            - github.com/ipvs-proxy/ipvs-proxy/host
            - github.com/ipvs-proxy/ipvs-proxy/config
            - github.com/ipvs-proxy/ipvs-proxy/ipvs
            - github.com/ipvs-proxy/ipvs-proxy/conntrack
            - github.com/ipvs-proxy/ipvs-proxy/internal/
          deny: *project
        features:
          files: ["${base-path}/proxier/direct/*.go", "${base-path}/proxier/nodeselector/*.go", "${base-path}/proxier/outlier/*.go",
            "${base-path}/proxier/perpacket/*.go", "${base-path}/proxier/ping/*.go", "${base-path}/proxier/pools/*.go",
            "${base-path}/proxier/offload/*.go", "${base-path}/proxier/rejected/*.go", "${base-path}/proxier/takeover/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/proxier/feature
            - github.com/ipvs-proxy/ipvs-proxy/proxier/metrics
            - github.com/ipvs-proxy/ipvs-proxy/proxier/plan
            - github.com/ipvs-proxy/ipvs-proxy/netfilter
            - github.com/ipvs-proxy/ipvs-proxy/cluster$
            - github.com/ipvs-proxy/ipvs-proxy/host
            - github.com/ipvs-proxy/ipvs-proxy/config
            - github.com/ipvs-proxy/ipvs-proxy/ipvs
            - github.com/ipvs-proxy/ipvs-proxy/ipset
            - github.com/ipvs-proxy/ipvs-proxy/internal/
          deny: *project
        proxier:
          files: ["${base-path}/proxier/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/proxier/feature
            - github.com/ipvs-proxy/ipvs-proxy/proxier/prober
            - github.com/ipvs-proxy/ipvs-proxy/proxier/metrics
            - github.com/ipvs-proxy/ipvs-proxy/proxier/plan
            - github.com/ipvs-proxy/ipvs-proxy/netfilter
            - github.com/ipvs-proxy/ipvs-proxy/cluster$
            - github.com/ipvs-proxy/ipvs-proxy/host
            - github.com/ipvs-proxy/ipvs-proxy/config
            - github.com/ipvs-proxy/ipvs-proxy/healthcheck
            - github.com/ipvs-proxy/ipvs-proxy/ipvs
            - github.com/ipvs-proxy/ipvs-proxy/ipset
            - github.com/ipvs-proxy/ipvs-proxy/conntrack
            - github.com/ipvs-proxy/ipvs-proxy/internal/
          deny: *project
        dump:
          files: ["${base-path}/cmd/ipvs-proxy/dump/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/cmd/internal/
          deny:
            - {pkg: github.com/ipvs-proxy/ipvs-proxy/cmd/, desc: imports point one way; see docs/architecture.md}
        node:
          files: ["${base-path}/cmd/ipvs-proxy/node/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/cmd/internal/
          deny:
            - {pkg: github.com/ipvs-proxy/ipvs-proxy/cmd/, desc: imports point one way; see docs/architecture.md}
        check:
          files: ["${base-path}/cmd/ipvs-proxy/check/*.go", "!$test"]
          deny:
            - {pkg: github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/app, desc: imports point one way; see docs/architecture.md}
        output:
          files: ["${base-path}/cmd/internal/output/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd]
        # These build for macOS and Windows too, so they import no package that talks to the kernel.
        plugin-and-shared:
          files: ["${base-path}/cmd/kubectl-ipvs/*.go", "${base-path}/cmd/internal/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/netfilter/rejection
            - github.com/ipvs-proxy/ipvs-proxy/cmd/internal/
            - github.com/ipvs-proxy/ipvs-proxy/proxier/plan
            - github.com/ipvs-proxy/ipvs-proxy/deploy
            - github.com/ipvs-proxy/ipvs-proxy/cluster
            - github.com/ipvs-proxy/ipvs-proxy/config
            - github.com/ipvs-proxy/ipvs-proxy/ipvs
            - github.com/ipvs-proxy/ipvs-proxy/internal/
          deny: *project
        only-in-the-plugin:
          files: ["!**/cmd/kubectl-ipvs/*.go", "!**/e2e/**", "!$test"]
          deny:
            - {pkg: github.com/spf13/cobra, desc: only kubectl-ipvs needs it}
            - {pkg: k8s.io/client-go/tools/remotecommand, desc: only kubectl-ipvs needs it}
            - {pkg: k8s.io/streaming, desc: only kubectl-ipvs needs it}
        product:
          files: ["!**/e2e/**", "!**/tools/**", "!$test"]
          deny:
            - {pkg: github.com/ipvs-proxy/ipvs-proxy/e2e, desc: it is not part of the binary}
            - {pkg: github.com/ipvs-proxy/ipvs-proxy/tools, desc: it is not part of the binary}
            - {pkg: github.com/ipvs-proxy/ipvs-proxy/internal/testutil, desc: it is not part of the binary}
    gocritic:
      enabled-checks: [ruleguard]
      settings:
        ruleguard:
          failOn: all
          rules: ${base-path}/tools/lint/rules.go
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/ipvs-proxy/ipvs-proxy]
