#!/usr/bin/env bash
# rattler-build runs this in a copy of the source. The flags are those of the preset "release", so
# that the package holds what the tests ran.
set -euo pipefail
unset CFLAGS CXXFLAGS CPPFLAGS LDFLAGS
export CCACHE_BASEDIR=${SRC_DIR%/*} CCACHE_NOHASHDIR=1 CCACHE_COMPILERCHECK=content
export CCACHE_SLOPPINESS=pch_defines,time_macros CCACHE_PCH_EXTSUM=1

RATEIO_PREFIX=$BUILD_PREFIX cmake --preset release -DBUILD_TESTING=OFF \
  -DCMAKE_PREFIX_PATH="$PREFIX" -DCMAKE_BUILD_RPATH="$PREFIX/lib" -DCMAKE_INSTALL_PREFIX="$PREFIX"
cmake --build build/release --parallel "$CPU_COUNT"
cmake --install build/release
