# "make image" builds the same image without a container engine. "make test-release" checks that the two are alike.
#
#   docker buildx build --platform linux/amd64,linux/arm64 -t localhost/ipvs-proxy:dev .

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ENV GOTOOLCHAIN=auto
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=unknown
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/app.version=$VERSION" \
      -o /out/usr/local/bin/ipvs-proxy ./cmd/ipvs-proxy \
 && ln -s ipvs-proxy /out/usr/local/bin/kube-proxy \
 && ln -s usr/local/bin/ipvs-proxy /out/go-runner \
 && mkdir -p /out/etc/ssl \
 && CGO_ENABLED=0 go run -trimpath ./tools/dist roots /out/etc/ssl/cert.pem

FROM scratch
ARG VERSION=unknown
LABEL org.opencontainers.image.title=ipvs-proxy \
      org.opencontainers.image.licenses=Apache-2.0 \
      org.opencontainers.image.version=$VERSION
COPY --from=build /out/ /
ENV PATH=/usr/local/bin
ENTRYPOINT ["/usr/local/bin/ipvs-proxy"]
