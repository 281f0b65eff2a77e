#!/usr/bin/env bash
# Prints the path of a promtool for the alert rules' tests. conda-forge has none, so it is the one
# on PATH, or else Debian's, which it unpacks into $RATEIO_CACHE.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=scripts/environment.sh
source scripts/environment.sh
# shellcheck source=scripts/debian.sh
source scripts/debian.sh

type -P promtool && exit

folder=$RATEIO_CACHE/promtool

unpack() {
  say "Unpacking Debian's promtool into $folder (once)"
  # Older releases have it in the server's package.
  unpack_debian "$folder" download promtool 2>/dev/null ||
    unpack_debian "$folder" download prometheus ||
    die "apt could not get promtool: put one, from a release of Prometheus, on PATH"
  mv "$folder/root/usr/bin/promtool" "$folder/"
  rm -rf "$folder/root"
}

once "$folder" unpack
echo "$folder/promtool"
