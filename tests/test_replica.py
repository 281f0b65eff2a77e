"""`rateio serve` as one of several: its autoscaling signal, and the flags for that."""

import os

import pytest

from harness import models
from harness.long_run import blocker, slow_body
from harness.plain_http import inputs, tensor
from harness.server import ONE_LANE, Server, rateio, write_config
from harness.tenants import tenants

LOAD = "rateio_scaling_load"
WINDOW = 30
BODY = inputs(tensor([1]))


def settled_load(server):
    """Once all that has ended is in it."""
    clock = "rateio_pool_lane_seconds_total"
    before = server.total(clock)
    server.wait_until(lambda: server.total(clock) > before + 1.5, "two ticks")
    return server.total(LOAD)


def test_the_signal_counts_online_work_but_not_batch_work_refusals_by_quota_or_a_lone_chat(
    tmp_path, tiny_model
):
    config = write_config(
        tmp_path,
        devices=ONE_LANE,
        models=blocker(tmp_path) | {"chat": {"path": tiny_model, "context": 4096}},
        tenants=tenants(
            search={}, research={"class": "batch"}, capped={"quota": {"requests_per_second": 0.001}}
        ),
    )
    with Server(tmp_path, "--config", config, "--pool", "ml/main") as server:
        for tenant in ["search", "research"]:
            assert server.infer("blocker", slow_body(0.2), key=tenant).status == 200
        statuses = [server.infer("blocker", slow_body(0), key="capped").status for _ in range(20)]
        assert statuses.count(429) == 19
        ask = b'{"model": "chat", "prompt": "a", "max_tokens": 100, "ignore_eos": true}'
        assert server.post("/v1/completions", ask, key="search").status == 200
        seconds = settled_load(server) * WINDOW
        plain = server.total("rateio_device_seconds_total", model="blocker", tenant="search")
        chat = server.total("rateio_device_seconds_total", model="chat")
        assert plain < seconds < plain + chat / 2 + 0.01
        assert server.metrics().samples("rateio_pool_lane_seconds_total", pool="ml/main")


def test_the_signal_rises_where_models_evict_each_other(tmp_path):
    heavy = {name: models.weighing(8, models.identity(), mark) for mark, name in enumerate("ab")}
    config = write_config(
        tmp_path,
        devices={"cpu0": ONE_LANE["cpu0"] | {"memory": "12MiB"}},
        loading={"default": "on_demand", "max_wait": "50ms"},
        models=models.save_all(tmp_path, **heavy),
    )
    with Server(tmp_path, "--config", config, "--pool", "ml/main") as server:
        for name in "ab" * 4:
            assert server.infer(name, BODY).status == 200
        seconds = settled_load(server) * WINDOW
        assert server.total("rateio_model_unloads_total", reason="evicted") >= 6
        assert seconds > 5 * server.total("rateio_device_seconds_total")


def test_a_watched_config_outlives_a_bad_edit_and_a_key_that_comes_late(tmp_path, double):
    def write(**more):
        return write_config(tmp_path, models={"double": {"path": double}}, **more)

    with Server(tmp_path, "--config", write(tenants=tenants(ads={})), "--watch") as server:
        write(tenants={"search": {"keys": ["file:late.key"]}})
        server.log_line("the new config is refused", "late.key")
        assert server.infer("double", BODY, key="ads").data() == [2]
        (tmp_path / "late.key").write_text("at last")
        server.log_line('added tenant "search"')
        assert server.infer("double", BODY, key="at last").data() == [2]
        assert server.total("rateio_config_reloads_total") == 2


def test_a_pod_with_a_card_that_it_cannot_use_says_so(tmp_path, double):
    env = os.environ | {"RATEIO_GPU_MEMORY_MIB": "4096", "CUDA_VISIBLE_DEVICES": ""}
    with Server(tmp_path, double, env=env) as server:
        assert "using the CPU: " in server.log


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--drain-delay", "5"], "such as 5s"),
        (["--drain-delay", "2h"], "up to 1h"),
        (["--pool", "main"], "namespace, a slash"),
        (["--watch", "--config", "/dev/stdin"], "a pipe"),
    ],
)
def test_a_mistaken_flag_is_refused_with_the_remedy(double, arguments, words):
    done = rateio("serve", double, *arguments)
    assert done.returncode == 2
    assert words in done.stderr
