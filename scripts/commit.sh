#!/usr/bin/env bash
# Prints the commit of this checkout, with "-dirty" if a tracked file differs from it, or "unknown".
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

# A source archive may lie inside somebody else's repository.
if [[ -e .git ]] && commit=$(git rev-parse --short=12 HEAD 2>/dev/null); then
  changes=$(git --no-optional-locks status --porcelain --untracked-files=no)
  echo "$commit${changes:+-dirty}"
else
  echo unknown
fi
