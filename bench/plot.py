"""Draws the online tenant's p99 against its load, beside the batch job, as an SVG."""

import math
from collections.abc import Mapping

from hosts import RATEIO, TRITON
from tally import PROMISED, Tally

WIDTH, HEIGHT = 680, 380
LEFT, RIGHT, TOP, BOTTOM = 64, 650, 64, 326
COLOURS = {RATEIO: "#0b62c4", TRITON: "#c8500a"}
INK, GRID = "#333", "#e4e4e4"
TICKS_MS = [step * 10**power for power in range(6) for step in (1, 2, 5)]


def _text(x: float, y: float, words: str, anchor: str = "middle", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}>{words}</text>'


def _rule(y: float, style: str) -> str:
    return f'<line x1="{LEFT}" x2="{RIGHT}" y1="{y:.1f}" y2="{y:.1f}" {style}/>'


def latency_by_load(ladders: Mapping[str, Mapping[float, Tally]], slo: float) -> str:
    points = {
        name: [
            (load, tally.quantile_ms(PROMISED, of_answered=True), tally.attainment >= PROMISED)
            for load, tally in sorted(rungs.items())
            if tally.latencies
        ]
        for name, rungs in ladders.items()
    }
    shown = [1000 * slo, *(p99 for line in points.values() for _, p99, _ in line)]
    low = max(tick for tick in TICKS_MS if tick <= max(1, min(shown)))
    high = min(tick for tick in TICKS_MS if tick > max(shown))

    def x_of(load: float) -> float:
        return LEFT + load * (RIGHT - LEFT)

    def y_of(ms: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * math.log(ms / low) / math.log(high / low)

    title = "The online tenant's p99, on one core beside an endless batch job"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}"'
        f' height="{HEIGHT}" font-family="sans-serif" font-size="13" fill="{INK}" role="img">',
        f"<title>{title}</title>",
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        _text(LEFT, 24, title, "start", 'font-size="15" font-weight="bold"'),
        _text(LEFT, 44, "Of answered requests. Hollow: under 99% were on time.", "start"),
        _text((LEFT + RIGHT) / 2, HEIGHT - 12, "Online load, as a part of the core's capacity"),
    ]
    for tick in (tick for tick in TICKS_MS if low <= tick <= high):
        label = f"{tick} ms" if tick < 1000 else f"{tick // 1000} s"
        parts += [
            _rule(y_of(tick), f'stroke="{GRID}"'),
            _text(LEFT - 8, y_of(tick) + 4, label, "end"),
        ]
    parts += [_text(x_of(n / 100), BOTTOM + 20, f"{n}%") for n in range(0, 101, 20)]
    parts += [
        _rule(y_of(1000 * slo), f'stroke="{INK}" stroke-dasharray="5 4"'),
        _text(LEFT + 24, y_of(1000 * slo) - 6, "SLO", "end"),
    ]
    for index, (name, line) in enumerate(points.items()):
        colour = COLOURS[name]
        stroke = f'stroke="{colour}" stroke-width="2"'
        path = " ".join(f"{x_of(load):.1f},{y_of(p99):.1f}" for load, p99, _ in line)
        parts.append(f'<polyline points="{path}" fill="none" {stroke}/>')
        parts += [
            f'<circle cx="{x_of(load):.1f}" cy="{y_of(p99):.1f}" r="4"'
            f' fill="{colour if kept else "white"}" {stroke}/>'
            for load, p99, kept in line
        ]
        style = f'fill="{colour}" font-weight="bold"'
        parts.append(_text(RIGHT - 60 * index, 44, name, "end", style))
    return "\n".join([*parts, "</svg>", ""])
