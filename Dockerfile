FROM node:26-trixie-slim AS build
WORKDIR /app
COPY package.json package-lock.json ./
# isolated-vm ships a binary for this Node, so nothing compiles.
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY scripts scripts
COPY tsconfig.json ./
COPY src src
RUN node --no-node-snapshot scripts/check-install.cjs \
  && npm run build \
  && npm prune --omit=dev --ignore-scripts --no-audit --no-fund

FROM python:3.15-slim-trixie
# Debian packages for repository tasks, such as "g++ make".
ARG EVOLVE_APT_PACKAGES=""
# The Node binary links to libatomic and libstdc++.
RUN apt-get update \
  && apt-get install -y --no-install-recommends bubblewrap ca-certificates libatomic1 libstdc++6 \
    $EVOLVE_APT_PACKAGES \
  && rm -rf /var/lib/apt/lists/*
COPY --from=build /usr/local/bin/node /usr/local/bin/node

# A caller that shares the data volume must run as the same user.
ARG EVOLVE_UID=1000
ARG EVOLVE_GID=1000
ENV NODE_ENV=production \
  HOME=/var/cache/evolve \
  SCIENCE_AGENT_DATA_DIR=/data \
  SCIENCE_AGENT_EVOLVE_ENV_DIR=/var/cache/evolve/envs \
  SCIENCE_AGENT_EVOLVE_HOST=0.0.0.0
RUN install -d -o "$EVOLVE_UID" -g "$EVOLVE_GID" /data /var/cache/evolve

WORKDIR /app
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
COPY package.json docker/healthcheck.mjs ./
COPY src/sandbox/harness src/sandbox/harness
COPY schema schema
COPY src/tasks/templates src/tasks/templates

USER ${EVOLVE_UID}:${EVOLVE_GID}
RUN PIP_NO_CACHE_DIR=1 node dist/cli/main.js install

VOLUME /data
EXPOSE 4313
HEALTHCHECK --interval=15s --timeout=5s --start-period=15s CMD ["node", "/app/healthcheck.mjs"]
ENTRYPOINT ["node", "/app/dist/cli/main.js"]
CMD ["serve"]
