"""The soak's verdicts fail on a record that has been doctored, and hold on a real few seconds."""

import json
import os
import sys
from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from harness.server import ROOT
from harness.tools import output_of
from soak import cast, verdicts
from soak.messages import Ask, refusal
from soak.record import Answer, Exchange, Licence, Permit, Record, Route, Sample

PLAIN, FICKLE, CHAT = Route("a", "m"), Route("fickle", "m"), Route("a", "chat")
OK = Answer("ok", 2)
REFUSALS = ["shed", "queue_full", "over_quota", "unavailable"]
# As in a real run.
REQUESTS_A_SECOND, RELOADS_A_SECOND = 280, 2


def exchange(route, *answers, at=1, left=None):
    return Exchange(0, route, "json", at, at + 1, answers, left)


def sound_record():
    """Of thirty minutes, whose memory rises through the warm-up and then only wavers."""
    record = Record(0, status=0, departures={"guest-0": 0})
    answers = [OK, *map(Answer, [*REFUSALS, "timeout"])]
    record.exchanges = [
        *(exchange(PLAIN, answer) for answer in answers),
        exchange(CHAT, Answer("ok", tokens_in=3, tokens_out=5)),
        *(exchange(FICKLE, left=stage) for stage in ["sending", "waiting", "waiting", "reading"]),
    ]
    for each in record.exchanges:
        for answer in each.answers or [OK]:
            record.licences[Permit(each.route, answer.outcome, answer.factor)] = [Licence(0, 10)]
    record.metrics = Counter(("a", "m", answer.outcome) for answer in answers)
    record.metrics.update(
        [("a", "chat", "ok"), ("fickle", "m", "ok"), ("fickle", "m", "cancelled")]
    )
    for pair, columns in {
        ("a", "m"): {"requests": 1, "refused": 4, "failed": 1},
        ("a", "chat"): {"requests": 1, "input_tokens": 3, "output_tokens": 5},
        ("fickle", "m"): {"requests": 1, "failed": 1},
    }.items():
        record.ledger.update({(*pair, column): count for column, count in columns.items()})
    record.faults.update(["reloads", "bad configs", "loads and unloads", "kills"])
    record.counters.update(f"rateio_config_reloads_total {it}" for it in ["applied", "refused"])
    record.counters.update(["rateio_sandbox_restarts_total", "rateio_model_unloads_total evicted"])
    random = Random(1)
    for time in range(10, 1801, 10):
        levels = {("server", quantity): 30 for quantity in verdicts.MOST_GROWTH}
        levels["server", "heap"] = 30_000 * min(time, 500) + random.randrange(1 << 20)
        levels["server", "memory"] = levels["server", "heap"] + random.randrange(6 << 20)
        levels["sandbox", "memory"] = 1 << 20
        record.samples.append(Sample(time, len(record.exchanges), 0, 0, levels))
    return record


def failing(record):
    return {verdict.subject for judge in verdicts.VERDICTS if (verdict := judge(record)).problems}


def answered(*answers, **options):
    def doctor(record):
        record.exchanges[0] = exchange(PLAIN, *answers, **options)

    return doctor


def counting(*changes):
    def doctor(record):
        for book, key, amount in changes:
            getattr(record, book)[key] += amount

    return doctor


def leaking(process, quantity, a_second):
    def doctor(record):
        for sample in record.samples:
            sample.levels[process, quantity] += int(a_second * sample.time)

    return doctor


def ending_with(**fields):
    return lambda record: record.samples.append(replace(record.samples[-1], time=1810, **fields))


def abandoned(outcome, column, amount):
    key = "fickle", "m"
    return counting(("metrics", (*key, outcome), amount), ("ledger", (*key, column), amount))


def none_counted(record):
    abandoned("ok", "requests", -1)(record)
    abandoned("cancelled", "failed", -1)(record)


FLAT = "Memory and other levels"
DOCTORED = {
    "lost": (answered(), {"Answers", "Metrics"}),
    "answered twice": (answered(OK, OK), {"Answers", "Metrics", "Ledger"}),
    "another model's values": (answered(Answer("ok", 3)), {"Answers"}),
    "after its model had gone": (answered(OK, at=11), {"Answers"}),
    "before its model had come": (answered(OK, at=-2), {"Answers"}),
    "an error with no fault": (answered(Answer("not_found")), {"Answers", "Metrics"}),
    "stray bytes": (lambda record: record.strays.append("b'0'"), {"Answers"}),
    "left in flight": (ending_with(in_flight=1), {"Answers"}),
    "counted twice": (counting(("metrics", ("a", "m", "ok"), 1)), {"Metrics", "Ledger"}),
    "not counted": (counting(("metrics", ("a", "m", "ok"), -1)), {"Metrics"}),
    "an unseen crash": (counting(("counters", "rateio_sandbox_restarts_total", 1)), {"Metrics"}),
    "half a request counted": (abandoned("cancelled", "failed", 2), {"Metrics"}),
    "a begun answer not counted": (none_counted, {"Metrics", "Faults"}),
    "an abandoned request failed": (abandoned("failed", "failed", 1), {"Metrics"}),
    "billed twice": (counting(("ledger", ("a", "m", "requests"), 1)), {"Ledger"}),
    "billed to a stranger": (counting(("ledger", ("b", "m", "requests"), 1)), {"Ledger"}),
    "abandoned and not billed": (counting(("ledger", ("fickle", "m", "failed"), -1)), {"Ledger"}),
    "a token too many": (counting(("ledger", ("a", "chat", "output_tokens"), 1)), {"Ledger"}),
    "10 bytes a request": (leaking("server", "heap", 10 * REQUESTS_A_SECOND), {FLAT}),
    "five pages a second outside the heap": (leaking("server", "memory", 4096 * 5), {FLAT}),
    "1.5 KB a reload": (leaking("server", "heap", 1500 * RELOADS_A_SECOND), {FLAT}),
    "1 KB a second in a sandbox": (leaking("sandbox", "memory", 1000), {FLAT}),
    "a descriptor a minute": (leaking("server", "descriptors", 1 / 60), {FLAT}),
    "a thread a minute": (leaking("server", "threads", 1 / 60), {FLAT}),
    "a child in five minutes": (leaking("server", "child processes", 1 / 300), {FLAT}),
    "a series a round": (leaking("server", "series", 1 / 10), {FLAT}),
    "a name that stays": (ending_with(guests=frozenset(["guest-0"])), {FLAT}),
    "a bad config taken": (lambda record: record.surprises.append("200"), {"Control"}),
    "no end": (lambda record: setattr(record, "status", None), {"Control"}),
    "an orphan": (lambda record: setattr(record, "orphans", 1), {"Control"}),
    "no eviction": (counting(("counters", "rateio_model_unloads_total evicted", -1)), {"Faults"}),
}


def test_a_sound_record_meets_every_target():
    assert [judge(sound_record()).problems for judge in verdicts.VERDICTS] == [[]] * 6


@pytest.mark.parametrize("fault", DOCTORED)
def test_a_doctored_record_fails_the_verdicts_that_it_should(fault):
    doctor, subjects = DOCTORED[fault]
    record = sound_record()
    doctor(record)
    assert failing(record) == subjects


def test_the_heap_may_grow_by_what_new_names_take_and_by_no_more():
    record = sound_record()
    record.departures = {f"guest-{time}": time for time in range(0, 1800, 10)}
    leaking("server", "heap", verdicts.HEAP_FOR_A_GUEST / 10)(record)
    assert failing(record) == set()
    leaking("server", "heap", 10 * REQUESTS_A_SECOND)(record)
    assert failing(record) == {FLAT}


def test_a_short_run_says_nothing_of_memory():
    record = sound_record()
    del record.samples[30:]
    assert verdicts.stays_flat(record).problems is None


def test_only_a_request_s_own_values_pass():
    ask, other = Ask(4097, PLAIN, rows=2), Ask(1, PLAIN, rows=2)
    assert ask.judge_tensor("4097", ask.tensor() * 2) == OK
    for given_id, y in [
        ("1", ask.tensor() * 2),
        ("4097", other.tensor() * 2),
        ("4097", np.flipud(ask.tensor() * 2)),
    ]:
        assert ask.judge_tensor(given_id, y).outcome == "wrong"
    usage = {"prompt_tokens": 2, "completion_tokens": 2}
    chunks = [{"choices": [{"text": "bb", "finish_reason": "length"}], "usage": usage}]
    assert [each.judge_text(chunks).outcome for each in (other, ask)] == ["ok", "wrong"]
    assert [refusal("it was shed", status).outcome for status in (503, 500)] == ["shed", "wrong"]


def test_what_has_left_the_config_may_only_be_refused():
    def outcomes(route, **standing):
        permits = cast.permits(cast.Standing(**standing))
        return {permit.outcome for permit in permits if permit.route == route}

    assert outcomes(Route("ads", "seasonal")) == {"ok"}
    assert outcomes(Route("ads", "seasonal"), in_season=False) == {"not_found"}
    assert outcomes(Route("guest-0", "double"), guest=1) == {"unauthenticated"}


@pytest.mark.skipif("RATEIO_BINARY" in os.environ, reason="the benchmark runs the release build")
def test_a_few_seconds_of_it_keep_every_count(tmp_path):
    options = "--only", "soak", "--minutes", "0.04", "--format", "json", "--output", tmp_path
    rows = json.loads(output_of(sys.executable, ROOT / "bench/main.py", *options))["soak"]["rows"]
    # Which refusals come in so short a time is up to the machine.
    exact = [row for row in rows if row["work"] not in {FLAT, "Faults"}]
    assert [(row["met"], row["warnings"]) for row in exact] == [(True, [])] * 4
