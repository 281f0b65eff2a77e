#!/bin/sh
# Keeps FOLDER/current a whole copy of an rclone SOURCE: once, or every SECONDS.
#   sync-models.sh SOURCE FOLDER [SECONDS]
# Files arrive in a folder that the server never reads. Once all are there, one rename shows them.
# They are shown as hard links, so an unchanged model is the same file and is not loaded again.
set -eu
source=$1
seconds=${3:-}
cd "$2"

contents() { find "$1/" -type f -printf '%P %i %s %T@\n' | sort; }

publish() {
  # An empty listing is more likely a wrong prefix than a wish to serve nothing.
  if [ -z "$(contents arriving)" ]; then
    echo "$source holds no files" >&2
    return 1
  fi
  if [ -e current ] && [ "$(contents arriving)" = "$(contents current)" ]; then return; fi
  before=$(readlink current || true)
  fresh=$(mktemp -d copy.XXXXXX) && cp -al arriving/. "$fresh" && chmod 755 "$fresh" &&
    ln -sfn "$fresh" next && mv -T next current || return
  echo "the models are now those of $source at $(date -u +%FT%TZ)"
  # A load may still be reading the one before.
  for copy in copy.*; do
    [ "$copy" = "$fresh" ] || [ "$copy" = "$before" ] || rm -rf "$copy"
  done
}

# In the background, since a shell heeds no signal while it waits for a command.
waiting_for() {
  "$@" &
  child=$!
  wait "$child"
}

sync() {
  mkdir -p arriving &&
    waiting_for rclone sync --use-server-modtime --fast-list -- "$source" arriving && publish
}

child=
trap '[ -z "$child" ] || kill "$child" 2>/dev/null || true; exit 0' TERM INT
if [ -z "$seconds" ]; then
  sync
  exit
fi
while waiting_for sleep "$seconds"; do
  sync || echo "the sync failed, and the models stay as they were" >&2
done
