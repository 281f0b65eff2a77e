"""Runs the programs that tests need besides Rateio."""

import functools
import os
import subprocess
from pathlib import Path

from harness.server import DOWNLOAD_PATIENCE, ROOT

# From before the tests get a cache of their own.
USERS_ENVIRONMENT = dict(os.environ)


def output_of(*command):
    done = subprocess.run(
        command,
        env=USERS_ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=DOWNLOAD_PATIENCE,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@functools.cache
def installed_by(script):
    """The path that one of scripts/ prints."""
    return Path(output_of(ROOT / "scripts" / script))
