#!/usr/bin/env bash
# Prints the folder of containerd, runc and a static busybox, for the tests of a real node.
# conda-forge has no containerd, so they are Debian's, which it unpacks into $RATEIO_CACHE.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=scripts/environment.sh
source scripts/environment.sh
# shellcheck source=scripts/debian.sh
source scripts/debian.sh

folder=$RATEIO_CACHE/containerd

unpack() {
  [[ -e $folder/.complete ]] && return
  say "Unpacking Debian's containerd, runc and busybox into $folder (once)"
  unpack_debian "$folder" download containerd runc busybox-static ||
    die "apt could not get containerd, runc and busybox-static; these tests need Debian or Ubuntu"
  mkdir "$folder/bin"
  local name
  for name in containerd containerd-shim-runc-v2 ctr runc busybox; do
    find "$folder/root" -type f -path "*bin/$name" -exec mv {} "$folder/bin/" \;
    [[ -x $folder/bin/$name ]] || die "Debian's packages have no $name"
  done
  rm -rf "$folder/root"
  touch "$folder/.complete"
}

if [[ ! -e $folder/.complete ]]; then
  # A lock of its own, so that it can download while ./run builds.
  mkdir -p "$RATEIO_CACHE"
  (flock 9; unpack) 9>"$folder.lock" >&2
fi
echo "$folder/bin"
