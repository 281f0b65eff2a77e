"""How long `rateio advise` takes, and how much memory, for a week of a large fleet."""

from collections.abc import Callable, Iterator

from decide_terms import Terms
from memory_report import Finding

ROWS: dict[str, Callable[[Terms], Iterator[Finding]]] = {}
