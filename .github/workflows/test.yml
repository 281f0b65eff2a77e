name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      # The toolchain is installed anew each time, so its files' times say nothing.
      CCACHE_COMPILERCHECK: content
      CCACHE_MAXSIZE: 1G
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      # Not the environments, which install faster than they would unpack.
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cache/rateio/ccache
            ~/.cache/rateio/clang-tidy
            ~/.cache/rateio/converted
            ~/.cache/rateio/hub
          key: test-${{ hashFiles('environment.yml') }}-${{ github.sha }}
          restore-keys: |
            test-${{ hashFiles('environment.yml') }}-
            test-
      - name: Allow the user namespaces in which the image is tested
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install the shells whose completions are tested
        run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends fish zsh
      - run: ./run test
      - name: ./run test --node
        run: |
          sudo --preserve-env=CCACHE_COMPILERCHECK,CCACHE_MAXSIZE \
            env "PATH=$PATH" "RATEIO_CACHE=$HOME/.cache/rateio" ./run test --node
          sudo chown --recursive "$USER" ~/.cache/rateio
