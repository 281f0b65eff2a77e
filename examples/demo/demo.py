"""Serves two real models to three tenants from one device, and reports their latency and cost."""

import argparse
import dataclasses
import http.client
import json
import os
import signal
import sys
from pathlib import Path

import report
from pool import DemoError, Pool, port_or_any, serve
from traffic import PASSAGE, QUESTION, SENTENCE, Tenant, rate_for, send_open_loop, time_alone

FOLDER = Path(__file__).resolve().parent
DEFAULT_PORTS = {"http": 8000, "grpc": 8001, "metrics": 8002}
# The tenants of rateio.yaml, each with a key made for this run.
TENANTS = [
    Tenant("search", "embed", [QUESTION], rows=1, load=0.45),
    Tenant("support", "embed", [QUESTION, SENTENCE, PASSAGE], rows=1, load=0.3),
    Tenant("archive", "embed-int8", [PASSAGE], rows=4, load=0.25),
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run demo", description=__doc__)
    parser.add_argument("--exit", action="store_true", help="stop the server after the report")
    parser.add_argument("--cpu", action="store_true", help="use the CPU even if there is a card")
    parser.add_argument("--format", choices=["table", "json"], default="table")
    parser.add_argument("--seconds", type=float, default=8, help="of traffic (default: 8)")
    parser.add_argument(
        "--server",
        type=Path,
        metavar="BINARY",
        default=FOLDER.parent.parent / "build/release/bin/rateio",
    )
    for name, port in DEFAULT_PORTS.items():
        text = f"default: {port}, or a free one if that is busy"
        parser.add_argument(f"--{name}-port", type=int, metavar="PORT", help=text)
    arguments = parser.parse_args()
    if not 0 < arguments.seconds <= 3600:
        parser.error("--seconds must be above 0 and at most 3600")
    return arguments


def say(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


def server_environment(cpu: bool) -> dict[str, str]:
    # The server takes every card that it can see, and the CPU if it sees none.
    first_card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    keys = {f"{tenant.name.upper()}_KEY": tenant.key for tenant in TENANTS}
    return {**os.environ, **keys, "CUDA_VISIBLE_DEVICES": "" if cpu else first_card}


def measure(pool: Pool, device: str, seconds: float) -> list[report.Row]:
    port = pool.ports["http"]
    say(f"Timing each tenant's request alone on {device}")
    lanes = pool.metrics().total("rateio_device_lanes")
    # A card's lanes share its processors, so they add little to what one can do.
    lanes = lanes if device.startswith("cpu") else 1
    rates = {each.name: rate_for(each, time_alone(port, each), lanes) for each in TENANTS}

    listed = ", ".join(f"{name} {rate:.0f}" for name, rate in rates.items())
    say(f"Sending traffic for {seconds:g} s, in requests a second: {listed}")
    before = pool.metrics()
    answers = send_open_loop(port, TENANTS, rates, seconds)
    after = pool.metrics()
    return [report.row_for(each, answers[each.name], before, after) for each in TENANTS]


def run(arguments: argparse.Namespace) -> None:
    ports = {}
    for name, default in DEFAULT_PORTS.items():
        asked = getattr(arguments, f"{name}_port")
        ports[name] = port_or_any(default) if asked is None else asked

    say("Starting the server; its first start downloads 113 MB of models")
    environment = server_environment(arguments.cpu)
    with serve(arguments.server, FOLDER / "rateio.yaml", ports, environment) as pool:
        device = pool.metrics().label_values("rateio_device_lanes", "device")[0]
        rows = measure(pool, device, arguments.seconds)
        curl = report.curl_line(pool.ports["http"], TENANTS[0])
        if arguments.exit:
            hint = "This needs a running server: ./run demo, without --exit, keeps one running"
            hint += " and prints this line with a new key."
        else:
            hint = f"Try it from another terminal, as the tenant {TENANTS[0].name}."

        if arguments.format == "json":
            tenants = [dataclasses.asdict(row) for row in rows]
            result = {"device": device, "ports": pool.ports, "tenants": tenants}
            print(json.dumps({**result, "curl": curl, "hint": hint}), flush=True)
        else:
            title = f"{len(rows)} tenants shared {device} for {arguments.seconds:g} s:"
            print(f"\n{title}\n\n{report.table(rows)}\n\n{hint}\n\n{curl}\n", flush=True)

        if not arguments.exit:
            say(f"Serving until Ctrl-C, with metrics on port {pool.ports['metrics']} at /metrics")
            pool.wait()


def main() -> int:
    arguments = parse_arguments()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        run(arguments)
    except KeyboardInterrupt:
        say("Stopped")
    except (DemoError, OSError, http.client.HTTPException) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
