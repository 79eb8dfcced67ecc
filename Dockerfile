FROM node:22-bookworm-slim AS build
WORKDIR /opt/drover
COPY package.json package-lock.json .npmrc ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY . .
RUN npm run build && npm prune --omit=dev --ignore-scripts

# Agents use this image's programs. To give them more, build your own image from it.
FROM node:22-bookworm-slim
# The worker compiles its sandbox's launcher when it starts. A schedule's repository may need SSH.
RUN apt-get update \
  && apt-get install -y --no-install-recommends ca-certificates curl gcc git libc6-dev openssh-client python3 \
  && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/drover/package.json /opt/drover/
COPY --from=build /opt/drover/node_modules /opt/drover/node_modules
COPY --from=build /opt/drover/native /opt/drover/native
COPY --from=build /opt/drover/dist /opt/drover/dist
RUN chmod +x /opt/drover/dist/client/cli/main.js \
  && ln -s /opt/drover/dist/client/cli/main.js /usr/local/bin/drover \
  && install -d -o node -g node -m 700 /var/lib/drover
USER node
ENV DROVER_HOME=/var/lib/drover DROVER_HEALTH_ADDRESS=127.0.0.1:9465
# Only caches and scratch files. Each container needs its own.
VOLUME /var/lib/drover
HEALTHCHECK --interval=10s --start-period=60s CMD curl -fsS --noproxy '*' http://127.0.0.1:9465/health
CMD ["drover", "worker"]
