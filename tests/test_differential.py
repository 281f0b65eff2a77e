"""The same calls, good and bad, to a real Triton and to us, from the same repository."""

import re

import pytest

from harness import twin_repository
from harness.differential import observe
from harness.server import ROOT, Server
from harness.triton_server import TritonServer

FLAGS = ["--model-control-mode=explicit", "--load-model=chain", "--load-model=types"]

# By its row in docs/triton.md, what each difference accounts for: "CASE (WAY) PATH: THEIRS | OURS".
LISTED = {
    "Name, version and extensions": [r"server metadata \(\w+\) \.(name|version|extensions): .*"],
    "Shared memory, trace and log settings, `generate`": [
        r"(shared memory|log settings) \(\w+\) : (200 \| 501|OK \| UNIMPLEMENTED)"
    ],
    "Health and readiness over HTTP": [r"(live|ready|ready of .*) \(http\) : None \| \{.*True\}"],
    "A model that is not ready, over HTTP": [r"ready of .* \(http\) : 400 \| 404"],
    "Statistics of an unknown model; over gRPC, a version that is no number": [
        r"statistics of (absent|scale 2) \(\w+\) : (400 \| 404|INVALID_ARGUMENT \| NOT_FOUND)",
        r"version that is no number \(grpc\) : INVALID_ARGUMENT \| NOT_FOUND",
    ],
    "A missing input, a negative dimension, JSON that is broken or does not fit its tensor": [
        r"missing input \(\w+\) : (500 \| 400|INTERNAL \| INVALID_ARGUMENT)",
        r"(negative dimension|too (few|many) elements|broken JSON) \(\w+\) : 500 \| 400",
        r"\w+ for an? (integer|boolean|number) \(http\) : 500 \| 400",
    ],
    "A number beyond its type, such as 300 for `INT8`": [
        r"number beyond its type \(http\) : 200 \| 400"
    ],
    "`FP16` as JSON; a request of no rows": [
        r"(every type|no elements) \(json\) : 400 \| 200",
        r"no rows \(\w+\) : (400 \| 200|(INVALID_ARGUMENT|error) \| OK)",
    ],
    "`binary_data_output` beside an output that is named and has no `binary_data`": [
        r"binary by default \(http\) \.outputs\.y\.(data|parameters|raw): .*"
    ],
    "`sequence_id` for a model that keeps no state": [
        r"sequence \(\w+\) : (200 \| 400|OK \| (INVALID_ARGUMENT|error))"
    ],
    "An ensemble's answer": [r"ensemble \(\w+\) \.parameters(\.sequence_\w+|: \{'sequence_).*"],
    "Defaults in a model's config": [
        r"config of .*\.instance_group\.0\.kind: KIND_CPU \| (KIND_AUTO|None)",
        r"config of .*\.optimization: .*pinned_memory.* \| None",
    ],
    "`max_inflight_requests` in an ensemble's config; `nv_model_load_duration_secs`": [
        r"config of chain \(http\) \.ensemble_scheduling\.max_inflight_requests: None \| 0",
        r"metrics \(http\) \.nv_model_load_duration_secs.*: None \| True",
    ],
    "Loading a model that is absent or broken": [
        r"load of absent \(\w+\) : (500 \| 400|INTERNAL \| INVALID_ARGUMENT)"
    ],
}


def differences(theirs, ours, path=""):
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in sorted({*theirs, *ours}):
            yield from differences(theirs.get(key), ours.get(key), f"{path}.{key}")
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for place, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from differences(*pair, f"{path}.{place}")
    elif theirs != ours:
        yield f"{path}: {theirs} | {ours}"


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("differential")
    repository = twin_repository.write(folder / "repository")
    with (
        TritonServer(folder, repository, *FLAGS, ready=False) as triton,
        Server(folder, "--model-repository", repository, *FLAGS) as server,
    ):
        ours = observe(server)
        triton.wait_until_ready()
        theirs = observe(triton)
    lines = []
    for (name, way), (status, content) in theirs.items():
        own_status, own_content = ours[name, way]
        pair = (content, own_content) if status == own_status else (status, own_status)
        lines += [f"{name} ({way}) {line}" for line in differences(*pair)]
    return lines


def test_every_difference_is_listed(found):
    known = re.compile("|".join(pattern for each in LISTED.values() for pattern in each))
    unlisted = [line for line in found if not known.fullmatch(line)]
    assert not unlisted, "\n".join(unlisted)


def test_the_docs_list_them_and_none_that_has_been_mended(found):
    docs = (ROOT / "docs/triton.md").read_text().partition("\n## Differences\n")[2]
    for row, patterns in LISTED.items():
        assert f"\n| {row} |" in docs
        for pattern in patterns:
            assert any(re.fullmatch(pattern, line) for line in found), pattern
