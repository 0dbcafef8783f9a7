# Merge into .gitlab-ci.yml, and commit the runner's snapshot as known-good.json.
# The runner needs topo and nvidia-smi on its PATH.
gpu-topology:
  # Replace with the tag that picks the GPU machine.
  tags: [YOUR-GPU-RUNNER]
  # The live test skips busy GPUs, so runs take turns.
  resource_group: gpu-topology
  timeout: 15 minutes
  script:
    # All three run. The job ends with the status of the last one that failed.
    - |
      mkdir -p reports
      status=0
      topo compare --format junit > reports/compare.xml || status=$?
      topo check --save reports/snapshot.json --format junit > reports/check.xml || status=$?
      topo diff known-good.json --format junit > reports/diff.xml || status=$?
      exit "$status"
  artifacts:
    when: always
    paths: [reports/]
    reports:
      junit: reports/*.xml
