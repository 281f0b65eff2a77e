#!/usr/bin/env bash
# `./run package`: builds deploy/conda/recipe.yaml into the channel build/package, tests the package
# in a new environment, and prints its path.
set -euo pipefail
caller=$PWD
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=scripts/environment.sh
source scripts/environment.sh

refuse() {
  printf 'error: %s\nUsage: ./run package [--cuda] [--git URL [--rev REV]]\n' "$1" >&2
  exit 2
}

variant=cpu url='' rev=''
while [[ $# != 0 ]]; do
  case $1 in
    --cuda) variant=cuda ;;
    --git=* | --rev=*) set -- "$1" "${1%%=*}" "${1#*=}" "${@:2}" ;;
    --git | --rev)
      [[ ${2:-} && $2 != -* ]] || refuse "$1 needs a value"
      if [[ $1 == --git ]]; then url=$2; else rev=$2; fi
      shift
      ;;
    *) refuse "there is no option \"$1\"" ;;
  esac
  shift
done
[[ $url || ! $rev ]] || refuse "--rev needs --git; for this checkout's own history, give --git ."

# The recipe and the version are the revision's own, so it is cloned here first.
tree=$PWD
export RATEIO_GIT_URL='' RATEIO_GIT_REV=''
if [[ $url ]]; then
  if folder=$(cd "$caller" && cd -- "$url" 2>/dev/null && pwd -P); then url=file://$folder; fi
  tree=$(mktemp -d)
  trap 'rm -rf "$tree"' EXIT
  git clone --quiet --no-checkout -- "$url" "$tree" || die "cannot clone $url"
  RATEIO_GIT_URL=$url
  RATEIO_GIT_REV=$(git -C "$tree" rev-parse --quiet --verify "${rev:-HEAD}^{commit}" ||
    git -C "$tree" rev-parse --quiet --verify "origin/$rev^{commit}") ||
    die "$url has no branch, tag or commit \"${rev:-HEAD}\""
  git -C "$tree" checkout --quiet --detach "$RATEIO_GIT_REV"
  [[ -e $tree/deploy/conda/recipe.yaml ]] || die "${rev:-HEAD} of $url has no deploy/conda/recipe.yaml"
fi

RATEIO_VERSION=$("$tree/scripts/version.sh")
RATEIO_COMMIT=$("$tree/scripts/commit.sh")
PATH=$(scripts/rattler_build.sh):$PATH
export RATEIO_VERSION RATEIO_COMMIT RATEIO_VARIANT=$variant
export CCACHE_DIR=$RATEIO_CACHE/ccache RATTLER_CACHE_DIR=${RATTLER_CACHE_DIR:-$RATEIO_CACHE/rattler}
# The override lets a machine with no card build for one.
[[ $variant == cpu ]] || export CONDA_OVERRIDE_CUDA=12.9

say "Building the $variant package of Rateio $RATEIO_VERSION, commit $RATEIO_COMMIT"
mkdir -p build
# With no build id the folder is always the same: ccache knows it, and two builds must take turns.
exec 9>build/package.lock
flock 9
# The index would keep an earlier build's checksum, and installers would take that from their caches.
channel=$PWD/build/package/linux-64
rm -f "$channel"/repodata* "$channel/rateio-$RATEIO_VERSION-$variant"*.conda
rattler-build build --recipe "$tree/deploy/conda/recipe.yaml" --channel conda-forge \
  --output-dir build/package --no-build-id --error-prefix-in-binary >&2
# It is made for its owner alone.
chmod 644 "$channel"/*.conda
ls "$channel/rateio-$RATEIO_VERSION-$variant"*.conda
