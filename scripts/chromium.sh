#!/usr/bin/env bash
# Prints the path of a Chromium for the dashboard's tests: one on PATH, or else Debian's, which it
# unpacks into $RATEIO_CACHE. It needs no root, and installs nothing on the system.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=scripts/environment.sh
source scripts/environment.sh

for name in chromium-headless-shell chromium google-chrome google-chrome-stable; do
  type -P "$name" && exit
done

folder=$RATEIO_CACHE/chromium
remedy="put chromium or google-chrome on PATH"

unpack() {
  [[ -x $folder/run ]] && return
  type -P apt-get dpkg-deb >/dev/null || die "the dashboard's tests need a browser: $remedy"
  say "Unpacking Debian's Chromium into $folder (once)"
  rm -rf "$folder"
  mkdir -p "$folder"/{root,apt/{lists,archives}/partial}
  # The machine's own settings and sources, with lists and downloads of our own, and without the
  # hooks that would refresh its caches.
  printf '#clear %s;\n' APT::Update::Post-Invoke{,-Success} >"$folder/apt/conf"
  local apt=(apt-get -qq -c "$folder/apt/conf" -o Debug::NoLocking=true -o Acquire::Retries=3
    -o "Dir::State::Lists=$folder/apt/lists" -o "Dir::Cache=$folder/apt")
  { "${apt[@]}" update &&
    "${apt[@]}" install --download-only --no-install-recommends chromium-headless-shell; } ||
    die "apt could not download Debian's chromium-headless-shell: $remedy"
  find "$folder/apt/archives" -name '*.deb' -print0 |
    xargs -0 -P "$(nproc)" -I {} dpkg-deb --extract {} "$folder/root"
  rm -rf "$folder/apt"

  # It cannot draw without a font, and the machine may have none.
  echo "<fontconfig><dir prefix=\"relative\">root/usr/share/fonts</dir><dir>/usr/share/fonts</dir>
<cachedir prefix=\"relative\">fonts</cachedir></fontconfig>" >"$folder/fonts.conf"
  cat >"$folder/run.part" <<'TEXT'
#!/bin/sh
here=$(dirname "$0")
libraries=$here/root/usr/lib/x86_64-linux-gnu
export LD_LIBRARY_PATH="$libraries:$libraries/pulseaudio:$here/root/lib/x86_64-linux-gnu"
[ -e /etc/fonts/fonts.conf ] || export FONTCONFIG_FILE="$here/fonts.conf"
exec "$here/root/usr/lib/chromium/chromium-headless-shell" "$@"
TEXT
  chmod +x "$folder/run.part"
  mv "$folder/run.part" "$folder/run"
}

[[ -x $folder/run ]] || exclusively unpack >&2
echo "$folder/run"
