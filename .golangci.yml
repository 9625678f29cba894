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
        # Imports point down the table in docs/architecture.md. From the bottom up, each
        # of these rules lists what its packages may take from the project.
        plumbing:
          files: ["**/internal/nlsock/*.go", "**/internal/httpserver/*.go", "**/internal/logging/*.go", "**/internal/sysctl/*.go", "**/internal/wait/*.go", "**/internal/yamlfile/*.go", "!$test"]
          list-mode: lax
          deny: &project
            - pkg: github.com/ipvs-proxy/ipvs-proxy/
              desc: imports point one way; see docs/architecture.md
        kernel-and-config:
          files: ["**/ipvs/*.go", "**/ipset/*.go", "**/conntrack/*.go", "**/internal/xtables/*.go", "**/healthcheck/*.go", "**/config/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/internal/nlsock
            - github.com/ipvs-proxy/ipvs-proxy/internal/httpserver
            - github.com/ipvs-proxy/ipvs-proxy/internal/sysctl
            - github.com/ipvs-proxy/ipvs-proxy/internal/wait
            - github.com/ipvs-proxy/ipvs-proxy/internal/yamlfile
          deny: *project
        cluster-and-host:
          files: ["**/internal/cluster/*.go", "**/internal/host/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/config
            - github.com/ipvs-proxy/ipvs-proxy/ipvs
            - github.com/ipvs-proxy/ipvs-proxy/internal/nlsock
            - github.com/ipvs-proxy/ipvs-proxy/internal/sysctl
            - github.com/ipvs-proxy/ipvs-proxy/internal/wait
          deny: *project
        plan:
          files: ["**/internal/plan/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/config
            - github.com/ipvs-proxy/ipvs-proxy/internal/cluster
            - github.com/ipvs-proxy/ipvs-proxy/ipvs
          deny: *project
        source-and-metrics:
          files: ["**/internal/source/*.go", "**/internal/metrics/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/config
            - github.com/ipvs-proxy/ipvs-proxy/internal/cluster
            - github.com/ipvs-proxy/ipvs-proxy/internal/plan
            - github.com/ipvs-proxy/ipvs-proxy/ipvs
            - github.com/ipvs-proxy/ipvs-proxy/internal/logging
            - github.com/ipvs-proxy/ipvs-proxy/internal/wait
            - github.com/ipvs-proxy/ipvs-proxy/internal/yamlfile
          deny: *project
        netfilter-and-kubeproxy:
          files: ["**/internal/netfilter/*.go", "**/internal/kubeproxy/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/internal/kubeproxy
            - github.com/ipvs-proxy/ipvs-proxy/internal/host
            - github.com/ipvs-proxy/ipvs-proxy/ipvs
            - github.com/ipvs-proxy/ipvs-proxy/ipset
            - github.com/ipvs-proxy/ipvs-proxy/internal/xtables
            - github.com/ipvs-proxy/ipvs-proxy/internal/nlsock
            - github.com/ipvs-proxy/ipvs-proxy/internal/wait
          deny: *project
        outlier:
          files: ["**/internal/outlier/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ipvs-proxy/ipvs-proxy/internal/cluster
            - github.com/ipvs-proxy/ipvs-proxy/internal/netfilter
            - github.com/ipvs-proxy/ipvs-proxy/internal/plan
            - github.com/ipvs-proxy/ipvs-proxy/ipvs
            - github.com/ipvs-proxy/ipvs-proxy/internal/wait
          deny: *project
        # These may take all but what is above them.
        proxier:
          files: ["**/proxier/*.go", "!$test"]
          deny:
            - {pkg: github.com/ipvs-proxy/ipvs-proxy/internal/app, desc: imports point one way}
            - {pkg: github.com/ipvs-proxy/ipvs-proxy/internal/inspect, desc: imports point one way}
            - {pkg: github.com/ipvs-proxy/ipvs-proxy/internal/source, desc: imports point one way}
        inspect:
          files: ["**/internal/inspect/*.go", "!$test"]
          deny:
            - {pkg: github.com/ipvs-proxy/ipvs-proxy/internal/app, desc: imports point one way}
            - {pkg: github.com/ipvs-proxy/ipvs-proxy/internal/source, desc: imports point one way}
        product:
          files: ["!**/e2e/**", "!**/tools/**", "!$test"]
          deny:
            - {pkg: github.com/ipvs-proxy/ipvs-proxy/e2e, desc: it is not part of the binary}
            - {pkg: github.com/ipvs-proxy/ipvs-proxy/tools, desc: it is not part of the binary}
            - {pkg: github.com/ipvs-proxy/ipvs-proxy/internal/testutil, desc: it is not part of the binary}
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
