"""Tests that start a real node. They run only within scripts/private_node.sh."""

from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_node():
    if not Path("/run/private-node").is_dir():
        pytest.exit("these tests would change the machine; use ./run test --node", returncode=2)
