#!/usr/bin/env bash
# Completes the repository beside this script with MiniLM's weights (90 MB) and its tokenizer.
set -euo pipefail
cd "$(dirname "$0")/repository"
name=Xenova/all-MiniLM-L6-v2
hub=${HF_ENDPOINT:-https://huggingface.co}
cache=${RATEIO_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rateio}

fetch() {
  local cached=$cache/hub/$name/main/$1
  if [[ -e $2 ]]; then return; fi
  mkdir -p "$(dirname "$2")"
  if [[ -f $cached ]]; then
    cp "$cached" "$2.partial"
  else
    curl --fail --location --retry 3 --no-progress-meter --output "$2.partial" \
      --url "${hub%/}/$name/resolve/main/$1"
  fi
  mv "$2.partial" "$2"
}

fetch onnx/model.onnx minilm/1/model.onnx
fetch tokenizer.json tokenize/1/tokenizer.json
# Triton wants a version folder for an ensemble too.
mkdir -p embed/1
