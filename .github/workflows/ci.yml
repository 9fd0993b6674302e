name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
          cache: npm
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - name: Allow the user namespaces that bubblewrap needs
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: bash .ci/run

  container:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    env:
      SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN: only-for-this-job
    steps:
      - uses: actions/checkout@v7
      - name: Allow the user namespaces that bubblewrap needs
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Build the image and wait until it has a working bubblewrap sandbox
        run: docker compose up --build --wait
      - if: failure()
        run: docker compose logs
