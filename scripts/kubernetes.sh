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
  say "Installing Kubernetes, etcd, Helm, Nomad and rclone into $prefix (once)"
  create_environment "$prefix" "${packages[@]}"
}

once "$prefix" install
echo "$prefix/bin"
