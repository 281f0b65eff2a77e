"""The soak: one server under every kind of trouble at once, for a long time.

`rounds` runs it and fills in a `record.Record`, and `verdicts` judges that with no I/O.
"""

import sys
from pathlib import Path

# Its models are the tests' own.
sys.path.append(str(Path(__file__).parents[2] / "tests"))
