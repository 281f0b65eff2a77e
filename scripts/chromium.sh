#!/usr/bin/env bash
# Prints the path of a Chromium for the dashboard's tests: one on PATH, or else Debian's, which it
# unpacks into $RATEIO_CACHE.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=scripts/environment.sh
source scripts/environment.sh
# shellcheck source=scripts/debian.sh
source scripts/debian.sh

for name in chromium-headless-shell chromium google-chrome google-chrome-stable; do
  type -P "$name" && exit
done

folder=$RATEIO_CACHE/chromium

unpack() {
  say "Unpacking Debian's Chromium into $folder (once)"
  unpack_debian "$folder" install --download-only --no-install-recommends chromium-headless-shell ||
    die "apt could not get chromium-headless-shell: put chromium or google-chrome on PATH"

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

once "$folder" unpack
echo "$folder/run"
