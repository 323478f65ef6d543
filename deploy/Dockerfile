# From the repository's root: docker build -f deploy/Dockerfile -t rowtide .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/rowtide --root /built

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /var/lib/rowtide rowtide
COPY --from=build /built/bin/rowtide /usr/local/bin/
USER rowtide
WORKDIR /var/lib/rowtide
VOLUME /var/lib/rowtide
ENTRYPOINT ["rowtide"]
