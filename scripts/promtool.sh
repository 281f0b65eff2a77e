#!/usr/bin/env bash
# Prints the path of a promtool for the alert rules' tests. conda-forge has none, so it is the one
# on PATH, or else Debian's, which it unpacks into $RATEIO_CACHE. It needs no root, and installs
# nothing on the system.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=scripts/environment.sh
source scripts/environment.sh

type -P promtool && exit

folder=$RATEIO_CACHE/promtool
remedy="put promtool, from a release of Prometheus, on PATH"

unpack() {
  [[ -x $folder/promtool ]] && return
  type -P apt-get dpkg-deb >/dev/null || die "the alert rules' tests need promtool: $remedy"
  say "Unpacking Debian's promtool into $folder (once)"
  rm -rf "$folder"
  mkdir -p "$folder"/apt/{lists,archives}/partial
  cd "$folder/apt"
  # The machine's own settings and sources, with lists and downloads of our own, and without the
  # hooks that would refresh its caches.
  printf '#clear %s;\n' APT::Update::Post-Invoke{,-Success} >conf
  local apt=(apt-get -qq -c conf -o Debug::NoLocking=true -o Acquire::Retries=3
    -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD")
  # Older releases have it in the server's package.
  { "${apt[@]}" update &&
    { "${apt[@]}" download promtool 2>/dev/null || "${apt[@]}" download prometheus; }; } ||
    die "apt could not download Debian's promtool: $remedy"
  dpkg-deb --extract ./*.deb root
  mv root/usr/bin/promtool "$folder/"
  rm -rf "$folder/apt"
}

[[ -x $folder/promtool ]] || exclusively unpack >&2
echo "$folder/promtool"
