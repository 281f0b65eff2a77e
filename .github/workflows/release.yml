# docs/install.md says how to release, and which variable and secrets this reads.
name: Release

on:
  push:
    tags: ["v*"]
  # On a branch it only rehearses.
  workflow_dispatch:

permissions:
  contents: read

jobs:
  version:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      version: ${{ steps.check.outputs.version }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Check the tag against the version
        id: check
        env:
          TAG: ${{ github.ref_type == 'tag' && github.ref_name || '' }}
        run: |
          version=$(scripts/version.sh ${TAG:+"$TAG"})
          echo "version=$version" >>"$GITHUB_OUTPUT"

  test:
    needs: version
    uses: ./.github/workflows/test.yml

  package:
    needs: version
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - {variant: cpu, flags: ""}
          - {variant: cuda, flags: --cuda}
    env:
      NAME: rateio-${{ needs.version.outputs.version }}-${{ matrix.variant }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - run: ./run package ${{ matrix.flags }}
      - name: Install it, and run the demo
        if: matrix.variant == 'cpu'
        working-directory: ${{ runner.temp }}
        run: |
          micromamba create --yes --prefix "$PWD/rateio" --override-channels \
            --channel "$GITHUB_WORKSPACE/build/package" --channel conda-forge rateio
          rateio/bin/rateio demo --exit --seconds 1
      # An installer finds a package's dependencies only through a channel's index.
      - name: Pack the channel
        run: tar --create --file "$NAME.tar" --directory build/package linux-64 noarch
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ env.NAME }}
          path: ${{ env.NAME }}.tar
          if-no-files-found: error

  image:
    needs: [version, test, package]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
    strategy:
      fail-fast: false
      matrix:
        include:
          # The chart asks for the bare version.
          - {variant: cuda, suffix: ""}
          - {variant: cpu, suffix: -cpu}
    env:
      IMAGE: ${{ vars.REGISTRY || 'local' }}/rateio:${{ needs.version.outputs.version }}${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - name: Build it, and run it
        env:
          VARIANT: ${{ matrix.variant }}
        run: |
          docker build --file deploy/Dockerfile --tag "$IMAGE" \
            --build-arg "VARIANT=$VARIANT" --build-arg "RATEIO_COMMIT=$(scripts/commit.sh)" .
          docker run --rm "$IMAGE" --version | grep --line-regexp "build: $VARIANT"
      - name: Push it
        if: github.ref_type == 'tag' && vars.REGISTRY != ''
        env:
          REGISTRY: ${{ vars.REGISTRY }}
          REGISTRY_USER: ${{ vars.REGISTRY_USER == 'GITHUB_TOKEN' && github.actor || vars.REGISTRY_USER }}
          # The workflow's token only when it is asked for, so that no other registry is sent it.
          REGISTRY_PASSWORD: ${{ vars.REGISTRY_USER == 'GITHUB_TOKEN' && github.token || secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker push "$IMAGE"
      - name: Say that it was not pushed
        if: vars.REGISTRY == ''
        run: echo "::warning::The image was not pushed, since the variable REGISTRY is not set"

  publish:
    needs: [package, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          pattern: rateio-*
          path: release
          merge-multiple: true
      - name: Pack the chart
        run: helm package deploy/helm/rateio --destination release
      - name: Publish the release
        if: github.ref_type == 'tag'
        working-directory: release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum rateio-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes rateio-* SHA256SUMS
