#!/usr/bin/env bash
# rattler-build runs this where only the package and what it asks for are installed. It needs no
# network, and runs Rateio as systemd would, with no environment activated.
set -euo pipefail
cd "$(mktemp -d)"
trap 'rm -r "$PWD"' EXIT
rateio() { env -i HOME="$PWD" "$PREFIX/bin/rateio" "$@"; }

about=$(rateio --version)
echo "$about"
[[ $about == "rateio $PKG_VERSION"$'\n'* ]] || exit 1
grep --fixed-strings "libllama: $(readlink -f "$PREFIX/lib/libllama.so")" <<<"$about"
grep --fixed-strings "python: $(readlink -f "$PREFIX/bin/python3")" <<<"$about"

# Only the demo's Python knows this limit.
refusal=$(rateio demo --seconds 0 2>&1) && exit 1
grep "must be from" <<<"$refusal"

mkdir -p models/words/1
cat >models/words/config.pbtxt <<'TEXT'
backend: "python"
input {name: "x" data_type: TYPE_FP32 dims: 1}
output {name: "y" data_type: TYPE_FP32 dims: 1}
TEXT
cat >models/words/1/model.py <<'TEXT'
import numpy, tokenizers
class TritonPythonModel:
    def execute(self, requests):
        return []
TEXT
echo "{repository: models, billing: {timezone: Europe/Lisbon}}" >rateio.yaml
rateio check --config rateio.yaml
