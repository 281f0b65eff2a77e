"""What the rows of the decide suite are given."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Terms:
    # May hold a100-profiles/ and a100-scenarios/.
    data: Path
    # Empty, and removed after the row.
    scratch: Path
    # The part of its full size at which a row runs.
    scale: float
    effort: float
