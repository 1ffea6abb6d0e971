# From the repository's root:
#   docker build -f deploy/Dockerfile --build-arg HIGHWATER_COMMIT=$(git rev-parse --short=12 HEAD) -t highwater .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs ./
COPY src src
COPY crates crates
COPY patches patches
ARG HIGHWATER_COMMIT
RUN cargo build --release --locked && strip target/release/highwater

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/highwater /usr/local/bin/
# The default log.dir leads to the volume. A variable would override a mounted file.
# /tmp is closed, so that log.dirs from a sample file is refused, and not lost with the container.
RUN install -d -o 10001 -g 10001 /var/lib/highwater \
    && mkdir /highwater-data && ln -s /var/lib/highwater /highwater-data/node \
    && chmod 755 /tmp
WORKDIR /
USER 10001:10001
ENV TMPDIR=/var/tmp
VOLUME /var/lib/highwater
EXPOSE 9092 9093 8080
ENTRYPOINT ["highwater"]
CMD ["serve"]
