#!/usr/bin/env bash
# Prints a folder with encoders and the answers that sentence-transformers gives for them. The first
# time, it installs that library into $RATEIO_CACHE, apart from the toolchain, and runs it.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=scripts/environment.sh
source scripts/environment.sh

# The generic build of torch needs neither CUDA nor MKL.
packages=(python=3.11 sentence-transformers=5.3.0 "pytorch=2.13.0=cpu_generic*" onnx)
prefix=$RATEIO_CACHE/environments/sentence-transformers-$(digest <<<"${packages[*]}")
program=tests/harness/encoder_reference.py
answers=$prefix-answers-$(digest <"$program")

install() {
  say "Installing sentence-transformers into $prefix (once)"
  create_environment "$prefix" "${packages[@]}"
}

answer() {
  say "Asking sentence-transformers for its answers (once)"
  rm -rf "$answers"
  HF_HOME=$prefix/hub OMP_NUM_THREADS=1 "$prefix/bin/python" -I "$program" "$answers"
}

once "$prefix" install
once "$answers" answer
echo "$answers"
