FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 tini tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65534 -g 65534 /etc/kollector/data
COPY --from=build /usr/local/bin/kollector /usr/local/bin/
USER 65534:65534
WORKDIR /etc/kollector
EXPOSE 9464
# tini reaps what the children of exec and pipe leave behind.
ENTRYPOINT ["tini", "--", "kollector"]
CMD ["run"]
