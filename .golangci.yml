version: "2"

run:
  build-tags: [kernel, e2e, cluster, soak]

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
