# deploy/package builds the image from files that it has made, and skips the first stage. To build from the source
# instead, run this in the repository's root:
#   docker build -f deploy/Dockerfile --build-arg HIGHWATER_COMMIT=$(git rev-parse --short=12 HEAD) -t highwater .
FROM rust:1.95-slim-bookworm AS source
WORKDIR /src
COPY . .
ARG HIGHWATER_COMMIT
RUN deploy/packaging/need jq && deploy/packaging/base /base && deploy/packaging/image-root /base /files

FROM scratch AS files
COPY --from=source /files /

FROM scratch
COPY --from=files /root /
COPY --from=files --chown=10001:10001 /volume /var/lib/highwater
LABEL org.opencontainers.image.title=Highwater org.opencontainers.image.licenses=Apache-2.0
WORKDIR /
USER 10001:10001
ENV PATH=/usr/local/bin TMPDIR=/var/tmp HIGHWATER_IN_CONTAINER=true
VOLUME /var/lib/highwater
EXPOSE 9092 9093 8080
ENTRYPOINT ["highwater"]
CMD ["serve"]
