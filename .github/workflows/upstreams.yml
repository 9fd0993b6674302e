name: Upstreams

on:
  schedule:
    - cron: "17 6 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - name: Fail if an upstream has moved past its pin
        # Naming the shell enables pipefail.
        shell: bash
        run: node scripts/upstreams.ts | tee -a "$GITHUB_STEP_SUMMARY"
