#!/usr/bin/env bash
# Usage: scripts/private_node.sh COMMAND...
#
# Runs a command where a kubelet, containerd or Nomad can do no harm: with only a loopback
# interface, and with its own processes, host name, cgroups, /dev, /run, /var/lib and /var/log, and
# copies of the kernel settings that a kubelet rewrites. All of it goes when the command ends.
# It needs root. What it does on cgroup v2 has not been run.
set -euo pipefail
self=$(readlink -f "$0")
# shellcheck source=scripts/environment.sh
source "$(dirname "$self")/environment.sh"

cgroups=/sys/fs/cgroup

# Those of cgroup v1, such as "cpu,cpuacct". None on v2.
hierarchies() { cut -d: -f2 /proc/self/cgroup | grep -v -e '^$' -e '^name=' || true; }

# Their roots are the cgroups in which this cgroup namespace was made.
mount_cgroups() {
  local hierarchy controller
  umount -n --recursive "$cgroups"
  if [[ -z $(hierarchies) ]]; then
    mount -n -t cgroup2 cgroup2 "$cgroups"
    return
  fi
  mount -n -t tmpfs tmpfs "$cgroups"
  for hierarchy in $(hierarchies); do
    mkdir "$cgroups/$hierarchy"
    mount -n -t cgroup -o "$hierarchy" cgroup "$cgroups/$hierarchy"
    for controller in ${hierarchy//,/ }; do
      [[ -e $cgroups/$controller ]] || ln -s "$hierarchy" "$cgroups/$controller"
    done
  done
}

# On v2, a cgroup passes its controllers on only while it has no process of its own.
step_into_leaf() {
  mkdir "$cgroups/runner"
  echo $$ >"$cgroups/runner/cgroup.procs"
  sed -E 's/[^ ]+/+&/g' "$cgroups/cgroup.controllers" >"$cgroups/cgroup.subtree_control"
}

remove_cgroups() {
  local group
  # The rest of a PID namespace ends a moment after its first process.
  for group in "${own[@]}"; do
    for _ in {1..100}; do
      find "$group" -depth -type d -exec rmdir {} + 2>/dev/null && break
      sleep 0.1
    done
    [[ ! -d $group ]] || say "Could not remove the cgroup ${group#"$cgroups"/}"
  done
}

# Makes cgroups beneath the caller's, whose limits therefore hold, and removes them afterwards.
in_own_cgroups() {
  local name=rateio-node-$$ hierarchy group
  own=()
  child=
  trap '[[ -z $child ]] || kill -KILL "$child" 2>/dev/null || true; remove_cgroups' EXIT
  mount_cgroups
  if [[ -z $(hierarchies) ]]; then
    [[ ${RATEIO_NODE_SCOPE:-} ]] && step_into_leaf
    grep -qw cpuset "$cgroups/cgroup.subtree_control" ||
      die "on cgroup v2 this needs systemd, or a cgroup that passes its controllers on"
    mkdir "$cgroups/$name"
    own+=("$cgroups/$name")
  fi
  for hierarchy in $(hierarchies); do
    group=$cgroups/$hierarchy/$name
    mkdir "$group"
    own+=("$group")
    if [[ -e $group/cpuset.cpus ]]; then
      cat "$group/../cpuset.cpus" >"$group/cpuset.cpus"
      cat "$group/../cpuset.mems" >"$group/cpuset.mems"
    fi
  done
  # Without job control, it would ignore SIGINT.
  set -m
  (
    for group in "${own[@]}"; do echo "$BASHPID" >"$group/cgroup.procs"; done
    RATEIO_NODE_STAGE=namespaces exec unshare --mount --cgroup "$self" "$@"
  ) </dev/null &
  child=$!
  set +m
  local status=0
  wait "$child" || status=$?
  child=
  exit "$status"
}

in_namespaces() {
  mount_cgroups
  [[ $(hierarchies) ]] || step_into_leaf
  RATEIO_NODE_STAGE=inside exec unshare --mount --net --pid --uts --ipc --fork --mount-proc \
    --kill-child "$self" "$@"
}

# The agent makes the device files of cards.
cover_devices() {
  local draft=/run/dev
  mkdir "$draft"
  mount -n -t tmpfs -o mode=755 tmpfs "$draft"
  cp --archive /dev/{null,zero,full,random,urandom,tty,kmsg,fd,stdin,stdout,stderr} "$draft"
  mkdir "$draft/pts"
  mkdir -m 1777 "$draft/shm"
  mount -n -t devpts -o newinstance,ptmxmode=666 devpts "$draft/pts"
  ln -s pts/ptmx "$draft/ptmx"
  mount -n --move "$draft" /dev
  rmdir "$draft"
}

# Covers the folders that a node writes to, but not what the tests need from beneath them.
cover_folders() {
  local folder descriptor
  local -A needed
  for folder in "$PWD" "$RATEIO_CACHE" "${TMPDIR:-/tmp}"; do
    [[ -d $folder ]] || continue
    exec {descriptor}<"$folder"
    needed[$(readlink -f "$folder")]=$descriptor
  done
  for folder in /run /var/lib /var/log; do mount -n -t tmpfs tmpfs "$folder"; done
  cover_devices
  for folder in "${!needed[@]}"; do
    descriptor=${needed[$folder]}
    if [[ ! -e $folder ]]; then
      mkdir -p "$folder"
      mount --no-canonicalize --bind "/proc/self/fd/$descriptor" "$folder"
    fi
    exec {descriptor}<&-
  done
}

# These belong to no namespace. The values are those that a kubelet would write.
cover_settings() {
  local setting copy
  mkdir /run/private-node
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    [[ -e /proc/sys/${setting%=*} ]] || continue
    copy=/run/private-node/$(basename "${setting%=*}")
    echo "${setting#*=}" >"$copy"
    mount --bind "$copy" "/proc/sys/${setting%=*}"
  done
}

run_command() {
  [[ $$ == 1 ]] || die "RATEIO_NODE_STAGE is this script's own; unset it"
  unset RATEIO_NODE_STAGE RATEIO_NODE_SCOPE
  ip link set lo up
  hostname private-node
  cover_folders
  cover_settings
  # As on a node, for pods' volumes. No mount here has a peer outside any longer.
  mount -n --make-rshared /
  # Not with exec: the first process has to reap the orphans that container runtimes make.
  "$@" || exit
}

start() {
  [[ $# != 0 ]] || die "usage: $0 COMMAND..."
  [[ $EUID == 0 ]] || die "a real kubelet needs root; run this again with sudo"
  local tool scope=()
  for tool in unshare mount ip hostname; do
    type -P "$tool" >/dev/null || die "this needs $tool; install util-linux, iproute2 and hostname"
  done
  unshare --mount --net --pid --uts --ipc --cgroup --fork true ||
    die "root may not make namespaces here; a container must be privileged for that"
  if [[ -z $(hierarchies) && -d /run/systemd/system ]]; then
    scope=(env RATEIO_NODE_SCOPE=1 systemd-run --quiet --scope --property Delegate=yes)
  fi
  RATEIO_NODE_STAGE=cgroups exec "${scope[@]}" unshare --mount --cgroup "$self" "$@"
}

# The stages below replace mounts, which must never be those of whoever started this.
if [[ ${RATEIO_NODE_STAGE:-} && /proc/self/ns/mnt -ef /proc/$PPID/ns/mnt ]]; then
  die "RATEIO_NODE_STAGE is this script's own; unset it"
fi
case ${RATEIO_NODE_STAGE:-} in
  cgroups) in_own_cgroups "$@" ;;
  namespaces) in_namespaces "$@" ;;
  inside) run_command "$@" ;;
  *) start "$@" ;;
esac
