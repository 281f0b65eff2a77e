#!/usr/bin/env bash
# Prints the folder of the protocol's clients that do not fit tests/requirements.txt: bin/grpcurl,
# bin/perf_analyzer, and in python/ KServe's package. It installs them into $RATEIO_CACHE the first
# time.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=scripts/environment.sh
source scripts/environment.sh

# perf_analyzer needs glibc 2.38, so it is started by the loader of this newer one.
programs=(grpcurl=1.9.3 sysroot_linux-64=2.39)
analyzer=perf-analyzer==2.60.0
client=kserve==0.21.0
prefix=$RATEIO_CACHE/environments/clients-$(digest <<<"${programs[*]} $analyzer $client")

install() {
  local pip
  enter_environment release
  say "Installing grpcurl, perf_analyzer and KServe's client into $prefix (once)"
  create_environment "$prefix" "${programs[@]}"
  pip=(python -m pip install --quiet --disable-pip-version-check --no-compile)
  "${pip[@]}" --target "$prefix/analyzer" --no-deps --platform manylinux_2_38_x86_64 "$analyzer"
  "${pip[@]}" --target "$prefix/python" "$client"
  cat >"$prefix/bin/perf_analyzer" <<TEXT
#!/bin/sh
glibc="$prefix/x86_64-conda-linux-gnu/sysroot/lib64"
exec "\$glibc/ld-linux-x86-64.so.2" --library-path "\$glibc:\$RATEIO_PREFIX/lib" \\
  "$prefix/analyzer/perf_analyzer/bin/perf_analyzer" "\$@"
TEXT
  chmod +x "$prefix/bin/perf_analyzer"
}

once "$prefix" install
echo "$prefix"
