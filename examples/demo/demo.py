"""Runs an online tenant alone, then beside a batch job, a flood and a chat, on one device."""

import argparse
import dataclasses
import http.client
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import report
import traffic
from pool import HOST, DemoError, Pool, port_or_any, serve

FOLDER = Path(__file__).resolve().parent
DEFAULT_PORTS = {"http": 8000, "grpc": 8001, "metrics": 8002}


def parse_arguments() -> argparse.Namespace:
    """`rateio demo` has the help, and passes on what it was given."""
    parser = argparse.ArgumentParser(prog="rateio demo", usage="%(prog)s [OPTIONS]", add_help=False)
    parser.add_argument("--exit", action="store_true")
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--format", default="table")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--server", type=Path, required=True)
    for name in DEFAULT_PORTS:
        parser.add_argument(f"--{name}-port", type=int)
    arguments = parser.parse_args()
    if not 0.1 <= arguments.seconds <= 3600:
        parser.error("--seconds must be from 0.1 to 3600")
    return arguments


def say(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


def server_environment(cpu: bool, folder: Path) -> dict[str, str]:
    # The server takes every card that it can see, and the CPU if it sees none.
    first_card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    # Its ledger goes when the demo does.
    own = {"CUDA_VISIBLE_DEVICES": "" if cpu else first_card, "XDG_STATE_HOME": str(folder)}
    return {**os.environ, **traffic.KEYS, **own}


def write_config(file: Path) -> None:
    # A program of its own, since NumPy would leave threads in this one.
    command = [sys.executable, "-EsB", str(FOLDER / "smollm2.py")]
    made = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if made.returncode:
        raise DemoError("there is no chat model to serve")
    path = json.dumps(made.stdout.rstrip("\n"), ensure_ascii=False)
    file.write_text((FOLDER / "rateio.yaml").read_text().replace("$CHAT", path))


def measure(program: Path, pool: Pool, device: str, seconds: float) -> list[report.Row]:
    port = pool.ports["http"]
    slo = pool.metrics().total("rateio_model_slo_seconds", model="embed")
    # A card's lanes share its processors, so they add little to what one can do.
    lanes = round(pool.metrics().total("rateio_device_lanes")) if device.startswith("cpu") else 1
    say(f"Timing a lone request on {device}")
    [lone] = traffic.send(program, port, traffic.one_at_a_time(slo), min(0.5, seconds))

    rows = []
    for phase, streams in traffic.phases(slo, lone["lone_latency_ms"] / 1000, lanes).items():
        say(f"Sending {streams['search']['rate']:.0f} searches a second for {seconds:g} s, {phase}")
        before = pool.metrics()
        reported = traffic.send(program, port, streams, seconds)
        after = pool.metrics()
        rows += [report.row_for(phase, stream, before, after) for stream in reported]
    return rows


def run(arguments: argparse.Namespace, config: Path) -> None:
    ports = {}
    for name, default in DEFAULT_PORTS.items():
        asked = getattr(arguments, f"{name}_port")
        ports[name] = port_or_any(default) if asked is None else asked

    write_config(config)
    say("Starting the server; its first start downloads 154 MB of ONNX models")
    environment = server_environment(arguments.cpu, config.parent)
    with serve(arguments.server, config, ports, environment) as pool:
        device = pool.metrics().label_values("rateio_device_lanes", "device")[0]
        rows = measure(arguments.server, pool, device, arguments.seconds)
        curl = report.curl_line(pool.ports["http"], traffic.KEYS["SEARCH_KEY"])
        chat_curl = report.chat_curl_line(pool.ports["http"], traffic.KEYS["ASSISTANT_KEY"])
        dashboard = f"http://{HOST}:{pool.ports['http']}/ui#key={traffic.KEYS['ADMIN_KEY']}"
        if arguments.exit:
            hint = "These need a running server: the demo, without --exit, keeps one running"
            hint += " and prints these lines with new keys."
        else:
            hint = "Try it from another terminal, as the tenants search and assistant."

        if arguments.format == "json":
            tenants = [dataclasses.asdict(row) for row in rows]
            result = {"device": device, "ports": pool.ports, "tenants": tenants}
            result |= {"curl": curl, "chat_curl": chat_curl, "dashboard": dashboard, "hint": hint}
            print(json.dumps(result), flush=True)
        else:
            title = f"On {device}, where embed has an SLO of {rows[0].slo_ms:g} ms:"
            parts = [title, report.table(rows), report.token_lines(rows), hint, curl, chat_curl]
            parts.append(f"The dashboard shows the same run: {dashboard}")
            print("", "\n\n".join(filter(None, parts)), "", sep="\n", flush=True)

        if not arguments.exit:
            say(f"Serving until Ctrl-C, with metrics on port {pool.ports['metrics']} at /metrics")
            pool.wait()


def main() -> int:
    arguments = parse_arguments()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="rateio-demo-") as folder:
            run(arguments, Path(folder, "rateio.yaml"))
    except KeyboardInterrupt:
        say("Stopped")
    except (DemoError, OSError, http.client.HTTPException) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
