# A tag such as v0.1.0 publishes that version. Started by hand, it builds and tries the packages and
# publishes nothing. docs/architecture.md says what must be set up first.
name: Release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4

      - name: Check that the tag names the crate's version
        if: github.event_name == 'push'
        run: |
          version=$(cargo metadata --no-deps --format-version 1 |
            jq -r '.packages[] | select(.name == "gpu-topo").version')
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml has version $version."
            exit 1
          fi

      - run: .ci/run

      - run: .ci/package
        env:
          DEBFULLNAME: ${{ vars.DEBFULLNAME }}
          DEBEMAIL: ${{ vars.DEBEMAIL }}

      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: target/dist/
          if-no-files-found: error

  # The files that will be published, each on a machine of its own architecture.
  try:
    needs: build
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: packages
          path: target/dist
      - run: .ci/try wheel archive deb

  pypi:
    if: github.event_name == 'push'
    needs: try
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      # PyPI trusts this workflow, so no token is stored.
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: packages
          path: packages
      - run: mkdir dist && mv packages/*.whl dist
      - uses: pypa/gh-action-pypi-publish@release/v1

  github:
    if: github.event_name == 'push'
    needs: try
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: packages
          path: packages
      - run: gh release create "$GITHUB_REF_NAME" packages/* --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
