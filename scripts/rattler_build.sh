#!/usr/bin/env bash
# Prints the folder of rattler-build, which it installs into $RATEIO_CACHE the first time, apart from
# the toolchain.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=scripts/environment.sh
source scripts/environment.sh

packages=(rattler-build=0.63.0)
prefix=$RATEIO_CACHE/environments/rattler-build-$(digest <<<"${packages[*]}")

install() {
  say "Installing rattler-build into $prefix (once)"
  create_environment "$prefix" "${packages[@]}"
}

once "$prefix" install
echo "$prefix/bin"
