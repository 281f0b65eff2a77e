"""The soak's models and tenants, who asks what, and which answers each config allows."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import ensembles, gguf_models, models, python_models
from harness.tenants import tenants
from soak.record import Permit, Route

ADMIN_KEY = "operator"
GUEST = "guest-"
WIDTH = 4
LANGUAGE_MODELS = {"chat", "chat_apart", "far_chat"}
# Their clients hang up on purpose. Every other tenant's count is known to the request.
FICKLE = {"fickle", "vault"}
# Beside the pinned models, about half of these fit.
HEAVY = [f"heavy{number}" for number in range(12)]
HEAVY_MEBIBYTES = 4
MEMORY = "116MiB"

# It sleeps for as many milliseconds as a request says, so a lane can be full while its core is not.
NAPPING = """
import time
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        given = [pb_utils.get_input_tensor_by_name(each, "x").as_numpy() for each in requests]
        time.sleep(sum(float(x[0, 1]) for x in given) / 1000)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", x * FACTOR)]) for x in given]
"""
NAPPERS = {"nap": 5, "frail": 7}
# What each model multiplies by. One that has several may answer with any.
FACTORS = {
    "double": [2],
    "urgent": [2],
    "tried": [2, 3],
    "chain": [10],
    "far": [3],
    "seasonal": [4],
    "optional": [6],
    **{name: [factor] for name, factor in NAPPERS.items()},
    **{name: [20 + place] for place, name in enumerate(HEAVY)},
    **{name: [0] for name in LANGUAGE_MODELS},
}
SHIFTING, GUESTS = [8, 9], [11, 12, 13]


@dataclass(frozen=True)
class Victim:
    """A worker that gets killed."""

    # The last word of its command line.
    title: str
    # The requests that it may take along: those of this tenant, or to this model.
    serves: str


VICTIMS = [
    Victim("boxed", "boxed"),
    Victim("python/frail", "frail"),
    Victim("model/chat_apart", "chat_apart"),
]
# Workers of the same kinds that are never killed, so that a leak in them would add up.
SPARED = {"sandbox": "vault", "Python worker": "python/nap"}


@dataclass(frozen=True)
class Standing:
    """What reloads, loads and unloads change."""

    share: int = 1
    shift: int = 0
    in_season: bool = True
    is_loaded: bool = True
    # Names a tenant and a model that the server has never had before.
    guest: int = 0

    @property
    def guest_name(self) -> str:
        return f"{GUEST}{self.guest}"


def write_models(folder: Path) -> None:
    for factor in (2, 3, 4, 6, *SHIFTING, *GUESTS):
        models.save(models.scale(factor), folder / f"times{factor}.onnx")
    for name in [*HEAVY, "urgent"]:
        heavy = models.weighing(HEAVY_MEBIBYTES, models.scale(FACTORS[name][0]))
        models.save(heavy, folder / f"{name}.onnx")
    models.save(models.slow(), folder / "slow.onnx")
    (folder / "broken.onnx").write_text("This is no model.")
    gguf_models.llama(folder / "chat.gguf", context=256)
    tensors = ensembles.ports(batch=4, dims=f"[{WIDTH}]")
    for name, factor in NAPPERS.items():
        source = NAPPING.replace("FACTOR", str(factor))
        python_models.write_model(
            folder / "repository", name, source, tensors + "dynamic_batching {}"
        )
    steps = ensembles.step("double", "x", "half"), ensembles.step("nap", "half", "y")
    chain = ensembles.ensemble(*steps, tensors=tensors)
    ensembles.write_repository(folder / "repository", chain=chain)


def _chat(folder: Path) -> dict[str, object]:
    return {"path": folder / "chat.gguf", "threads": 1, "max_batch": 4, "kv_cache": {"tokens": 512}}


def upstream_config(folder: Path) -> dict[str, object]:
    return {"models": {"far": {"path": folder / "times3.onnx"}, "far_chat": _chat(folder)}}


def config(folder: Path, upstream_port: int, now: Standing) -> dict[str, object]:
    def times(factor: int, **settings: object) -> dict[str, object]:
        return {"path": folder / f"times{factor}.onnx", **settings}

    trusted = {"tenants": ["search", "ads", "metered", "fickle"]}
    pinned = {**trusted, "load": "pinned"}
    far = {"upstream": {"protocol": "rateio", "urls": [f"http://127.0.0.1:{upstream_port}"]}}
    canary = times(3, steps=["shadow 50%", "30%"], step_time="2s", min_requests=10)
    canary |= {"promote": "manual", "tolerance": {"errors": "25%", "latency_slack": "1s"}}
    served = {
        "double": times(2, load="pinned"),
        "urgent": {"path": folder / "urgent.onnx", "slo": f"{4 + now.share}ms", "max_batch": 1}
        | pinned,
        "tried": times(2, canary=canary, **trusted),
        "shifting": times(SHIFTING[now.shift]),
        "optional": times(6),
        "slow": {"path": folder / "slow.onnx", "tenants": sorted(FICKLE)},
        "nap": {**pinned, "max_queue": 16},
        "frail": pinned,
        "chain": trusted,
        "chat": _chat(folder) | pinned,
        "chat_apart": _chat(folder) | pinned | {"worker": True},
        "far": far | trusted,
        "far_chat": far | trusted,
        now.guest_name: times(GUESTS[now.guest % len(GUESTS)], slo="1min"),
        **{name: {"path": folder / f"{name}.onnx"} for name in HEAVY},
    }
    everyone: dict[str, dict[str, object]] = {
        "search": {"share": now.share},
        "ads": {},
        "metered": {"quota": {"requests_per_second": 10 + now.share}},
        "nightly": {"class": "batch"},
        "lab": {"class": "experiment"},
        "fickle": {},
        "boxed": {"isolation": "sandboxed"},
        "vault": {"isolation": "sandboxed"},
        now.guest_name: {},
    }
    if now.in_season:
        served["seasonal"], everyone["visitor"] = times(4), {}
    return {
        "state": "state",
        "admin_keys": tenants(**{ADMIN_KEY: {}})[ADMIN_KEY]["keys"],
        "devices": {"cpu0": {"kind": "cpu", "memory": MEMORY, "price_per_hour": 1}},
        "floor": {"batch": "5%", "experiment": "5%"},
        "loading": {"default": "on_demand", "max_wait": "100ms"},
        "repository": folder / "repository",
        "tenants": tenants(**everyone),
        "models": served,
    }


def mix(now: Standing) -> dict[Route, float]:
    """Requests a second, outside the floods."""
    guest = now.guest_name
    rates: dict[str, dict[str, float]] = {
        "search": {"double": 30, "urgent": 10, "tried": 20, "shifting": 10, "nap": 15, "chain": 15},
        "ads": {"seasonal": 5, "optional": 5, "frail": 10, "far": 10, guest: 3},
        "metered": {"double": 10, "chat": 2, "chat_apart": 3, "far_chat": 1},
        "nightly": {"double": 10},
        "lab": {"double": 5, "shifting": 2},
        "boxed": {"double": 15, "shifting": 3},
        "vault": {"double": 25, "seasonal": 2},
        "fickle": {"double": 2, "nap": 2, "chain": 1, "far": 1, "chat": 1, "far_chat": 0.5},
        "visitor": {"double": 3},
        guest: {guest: 3, "double": 2},
    }
    routes = {Route(who, name): rate for who in rates for name, rate in rates[who].items()}
    routes |= {Route(who, name): 0.15 for who in ("search", "ads", "vault") for name in HEAVY}
    return routes | {
        Route("search", "chat"): 2,
        Route("ads", "double", "malformed"): 3,
        Route("ads", "nap", "hurried"): 3,
        Route("fickle", "slow", "endless"): 0.5,
        Route("vault", "slow", "endless"): 0.5,
    }


# Each of these comes in bursts, far beyond its queue, its SLO or its quota.
FLOODS = [Route("ads", "nap"), Route("ads", "urgent"), Route("metered", "double")]


def _permits_of(route: Route, now: Standing) -> Iterator[Permit]:
    absent = {name for name in route[:2] if name.startswith(GUEST) and name != now.guest_name}
    absent |= set() if now.in_season else {"visitor", "seasonal"}
    absent |= set() if now.is_loaded else {"optional"}
    if route.tenant in absent:
        yield Permit(route, "unauthenticated")
    elif route.model in absent:
        yield Permit(route, "not_found")
    elif route.manner == "malformed":
        yield Permit(route, "invalid")
    elif route.manner != "endless":
        changing = {
            "shifting": [SHIFTING[now.shift]],
            now.guest_name: [GUESTS[now.guest % len(GUESTS)]],
        }
        for factor in (FACTORS | changing)[route.model]:
            yield Permit(route, "ok", factor)
        for outcome, is_explained in {
            "over_quota": route.tenant == "metered",
            "queue_full": route.model in {"nap", "chain"},
            "shed": route.model == "urgent",
            "timeout": route.manner == "hurried",
        }.items():
            if is_explained:
                yield Permit(route, outcome)


def permits(now: Standing) -> set[Permit]:
    """What may be answered under a config, also to the guests before and after its own."""
    near = (mix(Standing(guest=now.guest + step)) for step in (-1, 0, 1))
    routes = {*FLOODS}.union(*near)
    return {permit for route in routes for permit in _permits_of(route, now)}
