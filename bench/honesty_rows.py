"""Whether `rateio plan` foretells the highest rate that `rateio load` then finds on a server."""

import json
import math
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import rateio_server
from decide_terms import Terms
from memory_report import Finding
from models import MINILM_REPOSITORY
from process import busy_seconds, output_of, pinned, running, two_cores
from rateio_server import PROGRAM
from results import disturbance
from server import HOST
from traffic import WORDS

TOLERANCE = 0.15
ROUNDS = 3
TRIAL_SECONDS = 2.25
PROFILE_SECONDS = 2
# A search starts here, as a part of the prediction, so that no trial lies just on that.
FIRST_TRIAL = 0.8
LONGEST_COMMAND = 1800


@dataclass(frozen=True)
class Subject:
    title: str
    file: str
    tokens: int
    slos_ms: tuple[int, ...]

    @property
    def source(self) -> str:
        return f"hf://{MINILM_REPOSITORY}/onnx/{self.file}"

    @property
    def request_flags(self) -> list[object]:
        return ["--length", self.tokens, *(f"--value={name}={WORDS[name]}" for name in WORDS)]


SUBJECTS = [
    Subject("MiniLM, 16 tokens", "model.onnx", 16, (25, 100)),
    Subject("MiniLM in int8, unbatched, 128 tokens", "model_quantized.onnx", 128, (60, 200)),
]


@dataclass
class Case:
    """One model at one SLO. The lists have an entry for each round."""

    slo_ms: int
    predicted: list[float] = field(default_factory=list)
    measured: list[float] = field(default_factory=list)
    warnings: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Rig:
    subject: Subject
    folder: Path
    server_core: int
    load_core: int
    trial_seconds: float

    def predict(self, slo_ms: int) -> float:
        """Profiles the model anew."""
        profile, workloads = self.folder / "profile.csv", self.folder / "workloads.csv"
        command = [PROGRAM, "profile", f"subject={self.subject.source}", "--replace"]
        command += ["--output", profile, "--time-limit", f"{PROFILE_SECONDS}s"]
        output_of(
            pinned(self.server_core, [*command, *self.subject.request_flags]), LONGEST_COMMAND
        )
        plan = [PROGRAM, "plan", "--workloads", workloads, "--profiles", profile, "--highest-rate"]
        workloads.write_text(f"model,rate,slo_ms\nsubject,1,{slo_ms}\n")
        report = output_of([*plan, "--format", "json"], LONGEST_COMMAND)
        return float(json.loads(report)["highest_rate"])

    def search(self, case: Case, first_rate: float, seed: int) -> float:
        slo = f"{case.slo_ms}ms"
        config = {"models": {"subject": {"path": self.subject.source, "slo": slo}}}
        with rateio_server.configured(config, self.folder / "server", self.server_core) as server:
            command = [PROGRAM, "load", "--url", f"{HOST}:{server.http_port}", "--model", "subject"]
            command += ["--slo", slo, "--rate", f"{max(first_rate, 5):.1f}", "--seed", seed]
            command += ["--duration", f"{self.trial_seconds:.2f}s", "--warmup", "0.3s", "--search"]
            command += ["--format", "json", *self.subject.request_flags]
            clock = server.process.cpu_clock()
            start, outside = time.monotonic(), busy_seconds(self.server_core) - clock()
            with running(pinned(self.load_core, command), self.folder / "load.log") as load:
                try:
                    # Its status is 1 where no trial passed, which is a result like any other.
                    output, _ = load.child.communicate(timeout=LONGEST_COMMAND)
                    search = json.loads(output)["runs"][0]["search"]
                except (subprocess.TimeoutExpired, ValueError, LookupError) as error:
                    raise load.failure("gave no report") from error
            outside = busy_seconds(self.server_core) - clock() - outside
            case.warnings.update(disturbance(outside / (time.monotonic() - start)))
        if any(trial["bottleneck"] for trial in search["trials"]):
            case.warnings.add("the load generator fell behind in a trial")
        return float(search["rate"] or 0)


def finding(subject: Subject, case: Case) -> Finding:
    """Of the median round, for one stall of the machine can fail a trial and end a search low."""
    pairs = list(zip(case.predicted, case.measured, strict=True))
    judged = [(said / found - 1 if found else math.inf, said, found) for said, found in pairs]
    error, predicted, measured = sorted(judged)[len(judged) // 2]
    rounds = ", ".join(f"{said:.0f} and {found:.0f}" for said, found in pairs)
    return Finding(
        work=f"Highest rate of {subject.title}, within {case.slo_ms} ms",
        result=f"{predicted:.0f}/s predicted, {measured:.0f}/s measured: {error:+.1%}",
        figures={"predicted": predicted, "measured": measured, "error": error},
        target=f"within {TOLERANCE:.0%}",
        met=abs(error) <= TOLERANCE,
        notes=[f"The median round. Predicted and measured in each: {rounds}."],
        warnings=sorted(case.warnings),
    )


def honesty(terms: Terms) -> Iterator[Finding]:
    """Each search comes straight after a profile of its own, since the machine's speed drifts."""
    for subject in SUBJECTS:
        rig = Rig(subject, terms.scratch, *two_cores(), max(0.5, TRIAL_SECONDS * terms.scale))
        cases = [Case(slo_ms) for slo_ms in subject.slos_ms]
        for seed in range(1, 1 + max(1, round(ROUNDS * terms.effort))):
            for case in cases:
                case.predicted.append(rig.predict(case.slo_ms))
                case.measured.append(rig.search(case, FIRST_TRIAL * case.predicted[-1], seed))
        yield from (finding(subject, case) for case in cases)


ROWS: dict[str, Callable[[Terms], Iterator[Finding]]] = {"honesty": honesty}
