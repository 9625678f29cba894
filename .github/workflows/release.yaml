# Publishes and signs a release. docs/releasing.md lists the variables and the secret that the repository needs.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

env:
  VERSION: ${{ github.ref_name }}

jobs:
  test:
    permissions:
      contents: read
    uses: ./.github/workflows/ci.yaml

  # This job runs the project's code, so it has no permission to publish or sign.
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          # A release must not depend on what another run has stored.
          cache: false
      - run: make release
        env:
          REGISTRY: ${{ vars.REGISTRY }}
          DOWNLOAD_URL: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
          DOCS_URL: ${{ github.server_url }}/${{ github.repository }}/blob/${{ github.ref_name }}
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: dist/release
          if-no-files-found: error

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write # to create the release
      packages: write # to push to GitHub's own registry
      id-token: write # to sign without a key
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: release
      - uses: sigstore/cosign-installer@v4.0.0
      - name: Check the files
        run: sha256sum --check --strict SHA256SUMS

      # skopeo, helm and cosign all read Docker's credentials.
      - name: Log in to the registry
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
          # The job's token must never go to another registry, so it is not a default.
          REGISTRY_PASSWORD: ${{ vars.REGISTRY_IS_GITHUB == 'true' && github.token || secrets.REGISTRY_PASSWORD }}
        run: |
          : "${REGISTRY_PASSWORD:?set the secret REGISTRY_PASSWORD, or set the variable REGISTRY_IS_GITHUB to true}"
          image=$(cat image.txt)
          docker login "${image%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"

      # The manifests and the chart name the image by its digest, so the copy must not change the digest.
      - name: Push and sign the image
        run: |
          image=$(cat image.txt)
          skopeo copy --all --preserve-digests "oci-archive:ipvs-proxy-$VERSION-image.tar" "docker://${image%@*}"
          cosign sign --yes "${image%:*@*}@${image#*@}"

      - name: Push and sign the chart
        run: |
          image=$(cat image.txt)
          charts=${image%/*}/charts
          helm push "ipvs-proxy-${VERSION#v}.tgz" "oci://$charts"
          digest=$(skopeo inspect --raw "docker://$charts/ipvs-proxy:${VERSION#v}" | sha256sum)
          cosign sign --yes "$charts/ipvs-proxy@sha256:${digest%% *}"

      - name: Sign the checksums
        run: cosign sign-blob --yes --bundle SHA256SUMS.sigstore.json SHA256SUMS

      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          changelog=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$VERSION/CHANGELOG.md
          gh release create "$VERSION" --verify-tag --title "$VERSION" --prerelease=${{ contains(github.ref_name, '-') }} \
            --notes "Read [the changelog]($changelog) before you upgrade. The image is \`$(cat image.txt)\`." ./*
