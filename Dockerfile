# The image of every role. For your own game, copy this file and .dockerignore into its crate, turn
# on hushnet's feature `cluster`, and build with `--build-arg BIN=your-binary`.
FROM rust:1.95-bookworm AS build
ARG BIN=hushnet
WORKDIR /src
COPY . .
RUN cargo build --release --bin "$BIN" && cp "target/release/$BIN" /src/.binary
# The image holds the binary, the libraries that it loads, and the authorities that S3 needs.
RUN mkdir -p .image/root .image/data && cp .binary .image/root/hushnet && cp --parents -L $(ldd .binary | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt .image/root

FROM scratch
COPY --from=build /src/.image/root /
COPY --from=build --chown=65532:65532 /src/.image/data /data
USER 65532:65532
EXPOSE 4870/udp
ENTRYPOINT ["/hushnet"]
CMD ["--help"]
