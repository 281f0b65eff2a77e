"""A made-up week of one-minute samples, in each format that `rateio advise` reads."""

import json
import math
import random
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

START = 1_767_571_200
DAY = 24 * 60
MINUTES = 7 * DAY
PRODUCT = "NVIDIA A100-SXM4-80GB"
# Cards have one of so many histories, which keeps this faster than what reads it.
SHAPES = 101
METRICS = ("DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED")


@dataclass(frozen=True)
class Shape:
    percents: list[int]
    mebibytes: list[int]


@cache
def _shape(number: int) -> Shape:
    """A service with a daily peak, a notebook, a nightly job or a training run."""
    draw = random.Random(number)
    busiest, height = draw.randrange(DAY), draw.uniform(10, 60)
    held = draw.randrange(1000, 70_000 if number % 4 == 3 else 24_000)

    def percent(minute: int) -> int:
        since = (minute - busiest) % DAY
        level = (
            height * (1.1 + math.cos(2 * math.pi * since / DAY)) / 2,
            height * (since < 480 and draw.random() < 0.1),
            90 * (since < 180),
            92,
        )[number % 4]
        return min(100, round(level * draw.uniform(0.8, 1.2)))

    percents = [percent(minute) for minute in range(MINUTES)]
    return Shape(percents, [held + 8 * used for used in percents])


def _values(number: int, metric: str) -> list[int]:
    shape = _shape(number % SHAPES)
    return shape.percents if metric == METRICS[0] else shape.mebibytes


def _uuid(card: int) -> str:
    return f"GPU-00000000-0000-4000-8000-{card:012x}"


def _labels(card: int) -> dict[str, str]:
    """Each card has a workload of its own, but for one in ten, which is idle."""
    labels = {"gpu": str(card % 8), "UUID": _uuid(card), "device": f"nvidia{card % 8}"}
    labels |= {"modelName": PRODUCT, "Hostname": f"node-{card // 8}"}
    pod = {"container": "main", "namespace": f"team-{card % 37}", "pod": f"model-{card}-0"}
    return labels | (pod if card % 10 else {})


def saved_query(cards: int) -> Iterator[bytes]:
    for metric in METRICS:
        points = [
            ",".join(f'[{START + 60 * i},"{v}"]' for i, v in enumerate(_values(n, metric))).encode()
            for n in range(min(cards, SHAPES))
        ]
        yield b'{"status":"success","data":{"resultType":"matrix","result":['
        for card in range(cards):
            labels = json.dumps({"__name__": metric} | _labels(card))
            yield f'{"," * bool(card)}{{"metric":{labels},"values":['.encode()
            yield points[card % SHAPES] + b"]}"
        yield b"]}}\n"


def _interleave(heads: list[bytes], tails: list[bytes]) -> bytes:
    """Each card's own text, and then that of its shape."""
    pieces = [b""] * (2 * len(heads))
    pieces[::2] = heads
    pieces[1::2] = (tails * math.ceil(len(heads) / SHAPES))[: len(heads)]
    return b"".join(pieces)


def log(cards: int) -> Iterator[bytes]:
    yield b"uuid, name, timestamp, utilization.gpu [%], memory.used [MiB], memory.total [MiB]\n"
    heads = [f"{_uuid(card)}, {PRODUCT}, ".encode() for card in range(cards)]
    shapes = [_shape(number) for number in range(min(cards, SHAPES))]
    for i in range(MINUTES):
        stamp = time.strftime("%Y/%m/%d %H:%M:%S.250", time.gmtime(START + 60 * i)).encode()
        row = b"%s, %d %%, %d MiB, 81920 MiB\n"
        yield _interleave(heads, [row % (stamp, s.percents[i], s.mebibytes[i]) for s in shapes])


def scrapes(cards: int) -> Iterator[bytes]:
    labels = [",".join(f'{k}="{v}"' for k, v in _labels(card).items()) for card in range(cards)]
    heads = {metric: [f"{metric}{{{own}}} ".encode() for own in labels] for metric in METRICS}
    values = {metric: [_values(n, metric) for n in range(min(cards, SHAPES))] for metric in METRICS}
    for i in range(MINUTES):
        for metric in METRICS:
            yield f"# TYPE {metric} gauge\n".encode()
            tails = [b"%d %d000\n" % (own[i], START + 60 * i) for own in values[metric]]
            yield _interleave(heads[metric], tails)


def _varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
    )


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _label_fields(labels: dict[str, str]) -> bytes:
    pairs = (_field(1, key.encode()) + _field(2, labels[key].encode()) for key in sorted(labels))
    return b"".join(_field(1, pair) for pair in pairs)


def remote_writes(cards: int) -> Iterator[bytes]:
    """Bodies for Prometheus's remote write, an hour each: protobuf, as one literal of Snappy."""
    names = [(metric, card) for metric in METRICS for card in range(cards)]
    labels = [_label_fields({"__name__": metric} | _labels(card)) for metric, card in names]
    for first in range(0, MINUTES, 60):
        times = [b"\x10" + _varint((START + 60 * i) * 1000) for i in range(first, first + 60)]
        samples = {
            (metric, number): b"".join(
                _field(2, struct.pack("<Bd", 9, value) + stamp)
                for value, stamp in zip(_values(number, metric)[first:], times, strict=False)
            )
            for metric in METRICS
            for number in range(min(cards, SHAPES))
        }
        body = b"".join(
            _field(1, own + samples[metric, card % SHAPES])
            for own, (metric, card) in zip(labels, names, strict=True)
        )
        yield _varint(len(body)) + struct.pack("<BI", 63 << 2, len(body) - 1) + body
