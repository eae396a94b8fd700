FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path tools --root /out

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --user-group --home-dir /var/lib/ringmill ringmill \
    && install -d -o ringmill -g ringmill /var/lib/ringmill
COPY --from=build /out/bin/ringmill /usr/bin/ringmill
COPY packaging/docker/server.properties /etc/ringmill/server.properties
USER 1000
WORKDIR /var/lib/ringmill
VOLUME /var/lib/ringmill
EXPOSE 9092 9404
HEALTHCHECK --interval=10s --start-period=1m CMD ["curl", "-fsS", "http://127.0.0.1:9404/readyz"]
ENTRYPOINT ["ringmill"]
CMD ["serve", "/etc/ringmill/server.properties"]
