# The image of every role. For your own game, copy this file and .dockerignore into its crate, turn
# on hushnet's feature `cluster`, and build with `--build-arg BIN=your-binary --build-arg PAGE=your-folder`.
# PAGE has the page's own files, and may be an empty folder. With `PAGE=` there is no page.
FROM rust:1.95-bookworm AS build
ARG BIN=hushnet
ARG PAGE=games/stock/page
WORKDIR /src
COPY . .
RUN cargo build --release --bin "$BIN" && mkdir .built && cp "target/release/$BIN" .built/hushnet
RUN [ -z "$PAGE" ] || { rustup target add wasm32-unknown-unknown \
    && CARGO_PROFILE_RELEASE_OPT_LEVEL=s CARGO_PROFILE_RELEASE_LTO=true CARGO_PROFILE_RELEASE_STRIP=true \
       cargo build --release --bin "$BIN" --target wasm32-unknown-unknown \
    && cp -r "$PAGE" .built/page && cp "target/wasm32-unknown-unknown/release/$BIN.wasm" .built/page/game.wasm; }
# The image holds the binary, its page, the libraries that it loads, and the authorities that S3 needs.
RUN mkdir -p .image/data && cp -r .built .image/root && cp --parents -L $(ldd .built/hushnet | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt .image/root

FROM scratch
COPY --from=build /src/.image/root /
COPY --from=build --chown=65532:65532 /src/.image/data /data
USER 65532:65532
# With no --data, `serve` stores below its working folder. Mount a volume here to keep that.
WORKDIR /data
EXPOSE 4870/udp 4870/tcp
ENTRYPOINT ["/hushnet"]
CMD ["--help"]
