"""The demo's tenants, and the traffic that `rateio load` sends for them."""

import json
import os
import secrets
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from pool import HOST, DemoError

# The keys of a scenario's streams, by tenant. docs/load.md lists them.
Streams = dict[str, dict[str, object]]

# The tenants of rateio.yaml, and its administrator, each with a key made for this run.
_HOLDERS = ("SEARCH", "ASSISTANT", "AUDIOBOOKS", "CRAWLER", "ADMIN")
KEYS = {f"{name}_KEY": secrets.token_hex(16) for name in _HOLDERS}

# Requests a second. The load shares the server's cores, and must leave it most of them.
_MAX_RATE = 4000
_PHONEMES = 40
# As in rateio.yaml.
_CHAT_SLO = {"first_token": "2s", "next_token": "250ms"}


def _sentences(slo: float) -> dict[str, object]:
    words = {"input_ids": "2000..29999", "attention_mask": 1, "token_type_ids": 0}
    return {"model": "embed", "slo": f"{slo:g}s", "length": 16, "values": words}


def one_at_a_time(slo: float) -> Streams:
    return {"search": {**_sentences(slo), "concurrency": 1}}


def phases(slo: float, lone_seconds: float, lanes: int) -> dict[str, Streams]:
    """The same searches four times: a quarter of what the lanes could answer one by one."""
    one_by_one = lanes / lone_seconds
    search = {**_sentences(slo), "rate": round(min(one_by_one / 4, _MAX_RATE / 16), 1)}
    flood = {**_sentences(slo), "rate": round(min(4 * one_by_one, _MAX_RATE), 1)}
    # The voice's three `scales` are its noise, its slowness and its rhythm's noise.
    sounds = {"input": "14..38", "input_lengths": _PHONEMES, "scales": 0.8}
    job = {"model": "voice", "concurrency": lanes + 1, "length": _PHONEMES, "values": sounds}
    chat = {"model": "chat", "api": "chat", "concurrency": 1, "slo": _CHAT_SLO}
    chat |= {"prompt_tokens": 48, "output_tokens": 16}
    return {
        "alone": {"search": search},
        "beside a batch job": {"search": search, "audiobooks": job},
        "beside a flood": {"search": search, "crawler": flood},
        "beside a chat": {"search": search, "assistant": chat},
    }


def send(program: Path, port: int, streams: Streams, seconds: float) -> list[dict[str, Any]]:
    """Returns what `rateio load` reports of each stream."""
    # A chat that began in the warm-up would not count, and may outlast a short phase.
    warmup = 0 if "assistant" in streams else min(0.5, seconds / 4)
    scenario = {
        "url": f"http://{HOST}:{port}",
        "duration": f"{seconds:.3f}s",
        "warmup": f"{warmup:.3f}s",
        "timeout": "2m",
        "streams": {
            tenant: {"key": f"env:{tenant.upper()}_KEY", **stream}
            for tenant, stream in streams.items()
        },
    }
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(scenario, file)
        file.flush()
        command = [str(program.absolute()), "load", file.name, "--format", "json"]
        # The flood misses its SLO, so a status of 1 is no failure.
        done = subprocess.run(
            command, env=os.environ | KEYS, capture_output=True, text=True, check=False
        )
    try:
        reported: list[dict[str, Any]] = json.loads(done.stdout)["runs"][0]["streams"]
    except (ValueError, LookupError) as error:
        raise DemoError(f"rateio load failed: {done.stderr.strip()}") from error
    for stream in reported:
        if stream["outcomes"]["error"]:
            raise DemoError(f"{stream['model']} answered {stream['first_errors']['error']}")
    return reported
