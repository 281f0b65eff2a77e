#!/usr/bin/env bash
# Prints Rateio's version, which is set in CMakeLists.txt.
#   version.sh [TAG]   fails unless TAG is that version with a "v" before it
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=scripts/environment.sh
source scripts/environment.sh

version=$(sed -n 's/^project(rateio VERSION \([0-9.]*\) .*/\1/p' CMakeLists.txt)
[[ $version ]] || die "CMakeLists.txt has no line that starts with \"project(rateio VERSION\""
[[ $# == 0 || $1 == "v$version" ]] ||
  die "the tag is \"$1\", but CMakeLists.txt has the version $version, whose tag is v$version"
echo "$version"
