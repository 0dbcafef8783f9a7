# Copy to .github/workflows/topology.yml, and commit the runner's snapshot as known-good.json.
# The runner needs topo and nvidia-smi on its PATH.
name: GPU topology

on:
  schedule:
    - cron: "17 4 * * *"
  workflow_dispatch:

permissions:
  contents: read

# The live test skips busy GPUs, so runs take turns.
concurrency: gpu-topology

jobs:
  topology:
    # Add the label that picks the GPU machine.
    runs-on: [self-hosted, linux]
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4

      - name: Make the report folder
        run: mkdir -p reports

      - name: Compare with nvidia-smi
        run: |
          topo compare --format markdown >> "$GITHUB_STEP_SUMMARY" || true
          topo compare --format junit > reports/compare.xml

      - name: Test peer access
        if: ${{ !cancelled() }}
        # The test runs once. The summary is made from its saved results.
        run: |
          status=0
          topo check --save reports/snapshot.json --format junit > reports/check.xml || status=$?
          topo check --from reports/snapshot.json --format markdown >> "$GITHUB_STEP_SUMMARY" || true
          exit "$status"

      - name: Compare with the known-good snapshot
        if: ${{ !cancelled() }}
        run: |
          topo diff known-good.json --format markdown >> "$GITHUB_STEP_SUMMARY" || true
          topo diff known-good.json --format junit > reports/diff.xml

      - name: Upload the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: topology
          path: reports/
