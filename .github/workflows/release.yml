# Builds the packages, proves them with tests/release, and publishes them for a tag such as v0.2.0.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  prove:
    # tests/release can take longer than the six hours that GitHub's own runners allow. The runner is a Debian machine
    # with rustup and sudo. A container would not do, since the soak gets its cgroups from systemd.
    runs-on: [self-hosted, linux, x64]
    timeout-minutes: 1440
    steps:
      - uses: actions/checkout@v4
        with:
          # The test of upgrades builds an earlier release.
          fetch-depth: 0
      - run: deploy/packaging/need cmake default-jdk-headless maven python3-venv
      - uses: actions/setup-go@v5
        with:
          go-version-file: tests/clients/go/go.mod
          cache: false
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none

      - run: .ci/run
      - run: deploy/package
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: '[[ $(target/packages/highwater --version) == "highwater ${GITHUB_REF_NAME#v} "* ]]'
      - run: sudo --preserve-env env "PATH=$PATH" tests/release
      - name: Give root's files back, so that the next checkout can clean them
        if: always()
        run: sudo chown --recursive "$USER" . ~/.cargo
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: target/packages
          if-no-files-found: error

  advisories:
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: cargo install --locked cargo-deny
      - run: cargo deny --locked --workspace check advisories

  publish:
    if: github.ref_type == 'tag'
    needs: [prove, advisories]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: packages
      - run: sha256sum --check SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See CHANGELOG.md." SHA256SUMS highwater[-_]*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
