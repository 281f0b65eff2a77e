#!/usr/bin/env bash
# Builds Rateio and lays out in a new FOLDER all that the image adds to its base.
#   stage-image.sh cpu|cuda FOLDER
# With RATEIO_BINARY, it takes that program instead of building one.
set -euo pipefail
variant=${1:-}
image=$(readlink -m -- "${2:-.}")
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=scripts/environment.sh
source scripts/environment.sh

case $variant in
  cpu) preset=release flags=() ;;
  cuda) preset=cuda flags=(--cuda) ;;
  *) die "the variant must be cpu or cuda, not \"$variant\"" ;;
esac
[[ ! -e $image ]] || die "$image exists; name a new folder"
[[ ${RATEIO_BINARY:-} ]] || ./run build "${flags[@]}" rateio
binary=${RATEIO_BINARY:-build/$preset/bin/rateio}
tools=$(scripts/kubernetes.sh)
enter_environment "$preset"

# put SOURCE PLACE. A hard link spares the copy where both are on one file system.
put() {
  [[ -e $image$2 || -L $image$2 ]] && return
  mkdir -p "$image${2%/*}"
  cp -al "$1" "$image$2" 2>/dev/null || { rm -rf "$image$2" && cp -a "$1" "$image$2"; }
}

# Under its own path, with each link on the way to the file.
keep_library() {
  local file
  file=$(readlink -f "${1%/*}")/${1##*/}
  put "$file" "$file"
  [[ -L $file ]] || return 0
  local target
  target=$(readlink "$file")
  [[ $target == /* ]] || target=${file%/*}/$target
  keep_library "$target"
}

# What is opened by name at run time, and so is in nobody's list of needs.
shopt -s nullglob
opened=("$RATEIO_PREFIX"/lib/lib{llama,ggml*,onnxruntime_providers_*,cudnn*,nvrtc*,nvJitLink}.so*
  "$RATEIO_PREFIX"/lib/libmkl_{core,intel_lp64,*_thread,sequential,def,mc3,avx*,vml_*}.so*)
programs=("$binary" "$tools/kube-scheduler" "$tools/rclone")

# Python's standard library, and the two packages that models may count on.
interpreter=$RATEIO_PREFIX/bin/python3
stdlib=$("$interpreter" -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
modules=("$stdlib"/site-packages/{numpy,tokenizers}{,-*.dist-info})
for module in "$stdlib"/*; do
  [[ ${module##*/} =~ ^(site-packages|test|idlelib|tkinter|turtledemo|config-.*)$ ]] || modules+=("$module")
done
mapfile -t extensions < <(find "${modules[@]}" -name '*.so' ! -name '_tkinter*')

# The demo downloads with it.
curl=$RATEIO_PREFIX/bin/curl

say "Staging the image in $image"
for module in "${modules[@]}"; do put "$module" "$module"; done
keep_library "$interpreter"
keep_library "$curl"
for file in examples/demo/*.{py,yaml}; do put "$file" "/usr/local/share/rateio/demo/${file##*/}"; done
for program in "${programs[@]}"; do put "$(readlink -f "$program")" "/usr/local/bin/${program##*/}"; done
while read -r library; do
  # The rest is the base's, or the driver's.
  if [[ $library == "$RATEIO_CACHE"/* ]]; then keep_library "$library"; fi
done < <({
  printf '%s\n' "${opened[@]}"
  { ldd "${programs[@]}" "${opened[@]}" "$interpreter" "$curl" "${extensions[@]}" 2>/dev/null || true; } |
    sed -n 's/.* => \(\/.*\) (0x.*/\1/p'
} | sort -u)
put "$RATEIO_PREFIX/share/zoneinfo" "$RATEIO_PREFIX/share/zoneinfo"
put "$(readlink -f "$RATEIO_PREFIX/ssl/cacert.pem")" /etc/ssl/certs/ca-certificates.crt
put LICENSE /usr/share/doc/rateio/LICENSE
