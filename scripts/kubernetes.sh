#!/usr/bin/env bash
# Prints the folder of the programs that the cluster's tests run: Kubernetes' own, etcd, Helm,
# Nomad and rclone. It installs them into $RATEIO_CACHE the first time, apart from the toolchain.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=scripts/environment.sh
source scripts/environment.sh

packages=(kubernetes-{server,client,node}"=1.34.3" etcd=3.4.16 kubernetes-helm=4.2.0 nomad=1.11.3
  rclone=1.73.3)
prefix=$RATEIO_CACHE/environments/kubernetes-$(digest <<<"${packages[*]}")

install() {
  local installer
  [[ -e $prefix/.complete ]] && return
  installer=$(find_installer) || exit
  say "Installing Kubernetes, etcd, Helm, Nomad and rclone into $prefix (once)"
  rm -rf "$prefix"
  "$installer" create --yes --prefix "$prefix" --override-channels --channel conda-forge \
    "${packages[@]}"
  touch "$prefix/.complete"
}

if [[ ! -e $prefix/.complete ]]; then
  # A lock of its own, so that it can download while ./run builds.
  mkdir -p "$(dirname "$prefix")"
  (flock 9; install) 9>"$prefix.lock" >&2
fi
echo "$prefix/bin"
