# From the repository's root: docker build -f deploy/Dockerfile -t pyodide-mcp .
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
# Add fonts-noto-cjk for plots in Chinese, Japanese or Korean, and chromium for --browser.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 /cache /data /state
COPY --from=build /source/target/release/pyodide-mcp /usr/local/bin/
COPY LICENSE NOTICE.md /usr/share/doc/pyodide-mcp/

USER 10001:10001
# The server writes nowhere else, so the root can be read-only. The undo journal is in /state with any store.
ENV PYODIDE_CACHE_DIR=/cache PYODIDE_DATA_DIR=/data PYODIDE_STATE=/state XDG_DATA_HOME=/state MCP_HOST=0.0.0.0
VOLUME ["/cache", "/data", "/state"]
EXPOSE 3020
ENTRYPOINT ["pyodide-mcp"]
CMD ["--sse", "--streamable", "--log-format", "json"]
