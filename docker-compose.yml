# See docs/deployment.md.
x-evolve: &evolve
  build:
    context: .
    args:
      EVOLVE_UID: ${EVOLVE_UID:-1000}
      EVOLVE_GID: ${EVOLVE_GID:-1000}
      EVOLVE_APT_PACKAGES: ${EVOLVE_APT_PACKAGES:-}
  restart: unless-stopped
  init: true
  pids_limit: 4096
  cap_drop:
    - ALL
  security_opt:
    - no-new-privileges:true
    # Docker's default for each of these three prevents bubblewrap from creating a sandbox.
    - seccomp=./docker/seccomp.json
    - apparmor=${EVOLVE_APPARMOR_PROFILE:-unconfined}
    - systempaths=unconfined

services:
  evolve:
    <<: *evolve
    environment:
      SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN: ${SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN:?set it to a long random string}
      # With a password for Valkey, evaluations go to workers.
      SCIENCE_AGENT_EVOLVE_REDIS_URL: &redis ${VALKEY_PASSWORD:+redis://:${VALKEY_PASSWORD}@valkey:6379}
      SCIENCE_AGENT_EVOLVE_WORKER_TOKEN: &worker-token ${SCIENCE_AGENT_EVOLVE_WORKER_TOKEN:-}
    ports:
      - 127.0.0.1:4313:4313
    volumes:
      - data:/data
    # Lets an llm.url name a model or proxy on the Docker host.
    extra_hosts:
      - host.docker.internal:host-gateway

  worker:
    <<: *evolve
    profiles: [workers]
    command: [worker, --server, "http://evolve:4313"]
    environment:
      SCIENCE_AGENT_EVOLVE_REDIS_URL: *redis
      SCIENCE_AGENT_EVOLVE_WORKER_TOKEN: *worker-token
      SCIENCE_AGENT_EVOLVE_SLOTS: ${EVOLVE_WORKER_SLOTS:-1}
    # It listens on no port. The service is healthy once a worker with bubblewrap has joined.
    healthcheck:
      disable: true

  valkey:
    image: valkey/valkey:9-alpine
    profiles: [workers]
    restart: unless-stopped
    user: valkey
    # Nothing is saved: the service resubmits the jobs that a restart loses.
    command:
      - sh
      - -c
      - exec valkey-server --save "" --requirepass "$${VALKEY_PASSWORD:?set it in .env}"
    environment:
      VALKEY_PASSWORD: ${VALKEY_PASSWORD:-}
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true

volumes:
  data:
