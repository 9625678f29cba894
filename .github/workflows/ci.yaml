name: CI

on:
  push:
    branches: [main]
  pull_request:
  # release.yaml runs this workflow before it publishes.
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    # .ci/run needs root on Debian 12. The tests make network namespaces and start QEMU, so the container is privileged.
    container:
      image: debian:12
      options: --privileged --init
    steps:
      # Without git, the next step would download the files but no history.
      - name: Install git
        run: |
          apt-get -q update
          apt-get -q install --yes --no-install-recommends ca-certificates git
          git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v5
        with:
          # The upgrade tests build earlier releases from the history.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: .ci/run
