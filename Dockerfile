FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path tools --root /out

# `packaging/check image` follows this stage in a root file system.
FROM debian:bookworm-slim
COPY packaging/docker /usr/lib/ringmill
RUN /usr/lib/ringmill/install
COPY --from=build /out/bin/ringmill /usr/bin/ringmill
USER 1000
WORKDIR /var/lib/ringmill
VOLUME /var/lib/ringmill
EXPOSE 9092 9404
HEALTHCHECK --interval=10s --start-period=1m CMD ["curl", "-fsS", "http://127.0.0.1:9404/readyz"]
ENTRYPOINT ["/usr/lib/ringmill/entrypoint"]
CMD ["/usr/lib/ringmill/run"]
