# shellcheck shell=bash
# Installs and enters the toolchain. Sourced by ./run, from the root of the checkout.

RATEIO_CACHE=${RATEIO_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rateio}
export RATEIO_CACHE

MICROMAMBA_RELEASE=2.9.0-0
MICROMAMBA_SHA256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

digest() { sha256sum | cut -c1-12; }

# Runs a command while no other ./run is installing or building.
exclusively() {
  mkdir -p "$RATEIO_CACHE"
  (
    flock -n 9 || { say "Waiting for another ./run to finish" && flock 9; }
    "$@"
  ) 9>"$RATEIO_CACHE/lock"
}

fetch_micromamba() {
  local target=$1
  local url=https://github.com/mamba-org/micromamba-releases/releases/download/$MICROMAMBA_RELEASE/micromamba-linux-64
  say "No micromamba, mamba or conda on PATH: fetching $url"
  mkdir -p "$(dirname "$target")"
  if command -v curl >/dev/null; then
    curl --fail --location --progress-bar --retry 3 --output "$target.part" "$url"
  else
    wget --output-document "$target.part" "$url"
  fi || die "could not download micromamba; install it, mamba or conda, and run this again"
  if [[ $(sha256sum <"$target.part") != "$MICROMAMBA_SHA256  -" ]]; then
    rm -f "$target.part"
    die "the downloaded micromamba does not have the checksum $MICROMAMBA_SHA256; it was deleted"
  fi
  say "Its SHA-256 checksum is right; keeping it as $target"
  chmod +x "$target.part"
  mv "$target.part" "$target"
}

# Prints the path of a conda installer.
find_installer() {
  local name fetched=$RATEIO_CACHE/bin/micromamba-$MICROMAMBA_RELEASE
  for name in micromamba mamba conda; do
    type -P "$name" && return
  done
  [[ -x $fetched ]] || fetch_micromamba "$fetched" >&2
  echo "$fetched"
}

# Prints environment.yml as it applies to a preset, without comments.
packages_for() {
  if [[ $1 == cuda ]]; then
    sed -e '/# cpu only$/d' -e 's/^  # cuda: /  /' environment.yml
  else
    cat environment.yml
  fi | sed -e 's/ *#.*//' -e '/^$/d'
}

install_environment() {
  local preset=$1 prefix=$2 installer
  [[ -e $prefix/.complete ]] && return
  installer=$(find_installer) || exit
  say "Installing the toolchain into $prefix with $(basename "$installer") (once)"
  rm -rf "$prefix"
  mkdir -p "$(dirname "$prefix")"
  packages_for "$preset" >"$prefix.yml"
  # The override lets a machine with no card build for one.
  [[ $preset == cuda ]] && export CONDA_OVERRIDE_CUDA=12.9
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    "$installer" env create --prefix "$prefix" --file "$prefix.yml" >&2
  touch "$prefix/.complete"
}

# create_environment PREFIX PACKAGE... makes one apart from the toolchain, in place of any that is there.
create_environment() {
  local installer
  installer=$(find_installer) || exit
  rm -rf "$1"
  "$installer" create --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

# once FOLDER COMMAND... runs the command unless it has completed that folder before. It takes a lock
# of the folder's own, so that it can download while ./run builds.
once() {
  local folder=$1
  [[ -e $folder/.complete ]] && return
  mkdir -p "$(dirname "$folder")"
  (
    flock 9
    [[ -e $folder/.complete ]] && exit
    "${@:2}"
    touch "$folder/.complete"
  ) 9>"$folder.lock" >&2
}

# Puts a preset's toolchain on PATH, installing it first if need be.
enter_environment() {
  [[ $(uname -sm) == "Linux x86_64" ]] || die "Rateio builds on Linux x86_64; this is $(uname -sm)"
  export RATEIO_PREFIX
  RATEIO_PREFIX=$RATEIO_CACHE/environments/$1-$(packages_for "$1" | digest)
  [[ -e $RATEIO_PREFIX/.complete ]] || exclusively install_environment "$1" "$RATEIO_PREFIX"
  export PATH=$RATEIO_PREFIX/bin:$PATH
  # Relative paths in the cache's keys let every checkout share it.
  export CCACHE_DIR=$RATEIO_CACHE/ccache CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1
  # A miss then costs no extra run of the preprocessor.
  export CCACHE_DEPEND=1
  # For cmake/standard_headers.cmake.
  export CCACHE_SLOPPINESS=pch_defines,time_macros CCACHE_PCH_EXTSUM=1
  export RUFF_CACHE_DIR=$RATEIO_CACHE/ruff MYPY_CACHE_DIR=$RATEIO_CACHE/mypy
  export PYTHONDONTWRITEBYTECODE=1
  unset PYTHONPATH PYTHONHOME CFLAGS CXXFLAGS CPPFLAGS LDFLAGS
}

install_python_packages() {
  say "Installing $2 into $1 (once)"
  "$RATEIO_PREFIX/bin/python" -m venv --clear "$1"
  "$1/bin/pip" install --disable-pip-version-check --requirement "$2"
}

# Makes `python` the one that has the packages of FOLDER/requirements.txt.
enter_python_packages() {
  local requirements=$1/requirements.txt venv
  venv=$RATEIO_PREFIX-python-$(digest <"$requirements")
  once "$venv" install_python_packages "$venv" "$requirements"
  export PATH=$venv/bin:$PATH
}
