FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -o /out/tidewire ./cmd/tidewire

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/tidewire /usr/local/bin/tidewire
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
# Commands read tidewire.yaml from here.
WORKDIR /etc/tidewire
# A published port cannot reach the container's loopback.
ENV TIDEWIRE_LISTEN=0.0.0.0:8080
EXPOSE 8080
ENTRYPOINT ["tidewire"]
CMD ["serve"]
