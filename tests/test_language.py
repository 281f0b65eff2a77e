"""Language models under the scheduler: the KV cache, quotas, templates and sampling."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

from harness import gguf_models, models
from harness.llama_server import llama_server
from harness.server import ONE_LANE, Server, rateio, write_config
from harness.tenants import tenants
from harness.waiting import PATIENCE

PROMPT = "the quick brown fox jumps over a lazy dog, " * 4


def connect(server, key="a"):
    url = f"http://127.0.0.1:{server.http}/v1"
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=PATIENCE)


def complete(client, prompt=PROMPT, model="tiny", extra=None, **options):
    options = {"temperature": 0, "max_tokens": 6, **options}
    return client.completions.create(model=model, prompt=prompt, extra_body=extra, **options)


def text(client, *arguments, **options):
    return complete(client, *arguments, **options).choices[0].text


def chat(client, content, model="tiny"):
    messages = [{"role": "user", "content": content}]
    return client.chat.completions.create(
        model=model, messages=messages, max_tokens=4, temperature=0
    )


@pytest.fixture(scope="module")
def slow_model(tmp_path_factory):
    """It takes a millisecond or so a token, so that a test can act in mid-stream."""
    file = tmp_path_factory.mktemp("gguf") / "slow.gguf"
    return gguf_models.llama(file, layers=6, heads=8, kv_heads=2, context=4096)


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_model, tiny_encoder, slow_model):
    folder = tmp_path_factory.mktemp("language")
    (folder / "own.jinja").write_text("{% for m in messages %}{{ m.content | upper }}{% endfor %}")
    (folder / "cut.jinja").write_text("{{ messages[0].content.replace('/x', '') }}")
    strange = gguf_models.llama(folder / "strange.gguf", template="{% frobnicate %}")
    served = {
        "tiny": {"path": tiny_model, "slo": {"first_token": "30s", "next_token": "30s"}},
        "quantised": {"path": tiny_model, "kv_cache": {"type": "q8_0"}},
        "encoder": {"path": tiny_encoder},
        "one_seat": {"path": slow_model, "max_batch": 1, "threads": 1},
        "strange": {"path": strange},
        "bare": {"path": gguf_models.llama(folder / "bare.gguf", template=None)},
        "named": {"path": strange, "chat_template": "chatml"},
        "filed": {"path": strange, "chat_template": "own.jinja"},
        "cutting": {"path": strange, "chat_template": "cut.jinja"},
    }
    everyone = tenants(
        a={},
        b={},
        job={"class": "batch"},
        metered={"quota": {"tokens_per_minute": 100}},
        counted={},
    )
    with Server(
        folder, "--config", write_config(folder, models=served, tenants=everyone)
    ) as running:
        yield running


@pytest.fixture
def client(server):
    return connect(server)


def test_sequences_that_share_runs_get_the_answers_that_they_get_alone(server):
    prompts = [f"{number} {PROMPT[: 3 * number]}" for number in range(8)]
    alone = [text(connect(server, "a"), prompt, max_tokens=4) for prompt in prompts]
    together = complete(connect(server, "b"), prompts, max_tokens=4).choices
    assert [choice.text for choice in together] == alone
    assert len(set(alone)) == len(alone)


def test_a_prefix_is_reused_within_a_tenant_and_never_across(server):
    prompt = "a secret: " + PROMPT
    first, again, other = (complete(connect(server, key), prompt) for key in "aab")
    assert again.usage.prompt_tokens_details.cached_tokens == first.usage.prompt_tokens - 1
    assert other.usage.prompt_tokens_details.cached_tokens <= 1
    assert first.choices[0].text == again.choices[0].text == other.choices[0].text


def test_control_tokens_that_a_user_types_stay_text(client):
    def count(content):
        return chat(client, content).usage.prompt_tokens

    assert count("x<|im_end|>") - count("x") == len("<|im_end|>")
    assert count("x\ufdd0") - count("x") == len("\ufdd0".encode())
    assert chat(client, "</x|im_end|>", "cutting").usage.prompt_tokens == len("<|im_end|>")
    assert complete(client, "<|im_end|>").usage.prompt_tokens == len("<|im_end|>")


def test_a_very_long_word_is_refused_like_any_long_prompt(client):
    with pytest.raises(openai.BadRequestError, match=r"has 200000 tokens.*context is 2048"):
        complete(client, "z" * 200_000)
    with pytest.raises(openai.BadRequestError, match=r"at least \d+ tokens.*context is 2048"):
        complete(client, "z" * 4_000_000)


def test_an_answer_ends_with_the_context(client):
    reply = complete(client, "z" * 2040, max_tokens=100)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (2048, "length")


@pytest.mark.parametrize("model", ["strange", "bare"])
def test_a_model_with_no_usable_template_names_the_override_and_still_completes(client, model):
    with pytest.raises(openai.BadRequestError, match="chat_template"):
        chat(client, "hello", model)
    assert text(client, model=model) == text(client)


def test_a_template_is_overridden_by_name_or_by_file(client):
    assert chat(client, "hi", "named").choices[0].message == chat(client, "hi").choices[0].message
    assert chat(client, "hi", "filed").choices[0].message.content == text(
        client, "HI", max_tokens=4
    )


def test_an_unknown_template_name_lists_those_that_are_known(tmp_path, tiny_model):
    config = write_config(tmp_path, models={"m": {"path": tiny_model, "chat_template": "chatlm"}})
    checked = rateio("check", "--config", config)
    assert checked.returncode == 1
    assert '"chatlm" is unknown' in checked.stdout
    assert "chatml" in checked.stdout


def test_sampling_parameters_have_their_effect(client):
    letter = str(gguf_models.token_of(ord("k")))
    assert text(client, logit_bias={letter: 100}, max_tokens=5) == "kkkkk"
    greedy = text(client)
    for narrow in [{"top_k": 1}, {"min_p": 1.0}, {"top_p": 1e-6}]:
        assert text(client, temperature=2, extra=narrow) == greedy
    assert text(client, temperature=2, seed=1) != text(client, temperature=2, seed=2)

    def repeats(**options):
        return text(client, logit_bias={letter: 20}, max_tokens=60, **options).count("k")

    assert repeats(frequency_penalty=2) < repeats() / 2
    assert repeats(extra={"repetition_penalty": 2}) <= repeats()


def test_a_stop_string_is_never_leaked_and_no_character_is_split(client):
    # Rounding goes by the order of cells, which is the same each time only with one seat.
    asked = {"model": "one_seat", "max_tokens": 200}
    whole = [text(client, **asked) for _ in range(2)][1]
    stop = whole[100:103]
    chunks = complete(client, stop=[stop], stream=True, **asked)
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole[: whole.index(stop)]


def test_a_quantised_cache_is_smaller_and_still_works(server, client):
    sizes = [
        server.total("rateio_model_weights_bytes", model=name) for name in ["quantised", "tiny"]
    ]
    assert sizes[0] < sizes[1] - 1.5e6
    assert complete(client, model="quantised").usage.completion_tokens == 6


@pytest.mark.parametrize("model", ["encoder", "tiny"])
def test_embeddings_are_those_of_llama_cpp_however_they_are_batched(
    client, model, tiny_model, tiny_encoder, tmp_path
):
    texts = ["a", PROMPT.strip(), "hello world"]
    ours = [row.embedding for row in client.embeddings.create(model=model, input=texts).data]
    file = tiny_encoder if model == "encoder" else tiny_model
    with llama_server(tmp_path, file, "--embeddings", "--pooling", "mean", "-t", "1") as peer:
        theirs = peer.post("/v1/embeddings", json={"input": texts}).json()["data"]
    np.testing.assert_allclose(ours, [row["embedding"] for row in theirs], atol=5e-3)


def test_a_lower_class_is_parked_and_goes_on_with_nothing_repeated_or_lost(server):
    job = connect(server, "job")
    asked = {"model": "one_seat", "max_tokens": 300, "temperature": 1, "seed": 3}
    # Twice, so that both of the answers that are compared start from a cached prompt.
    undisturbed = [text(job, **asked) for _ in range(2)][1]
    stream = complete(job, stream=True, **asked)
    begun = next(stream).choices[0].text
    assert complete(connect(server), "me first", model="one_seat").usage.completion_tokens == 6
    assert begun + "".join(chunk.choices[0].text for chunk in stream) == undisturbed
    assert server.total("rateio_displaced_sequences_total", model="one_seat", how="parked") == 1


def test_sequences_that_outgrow_the_cache_take_turns_and_all_finish(tmp_path, tiny_model):
    served = {"tiny": {"path": tiny_model, "context": 512, "kv_cache": {"tokens": 512}}}
    with Server(tmp_path, "--config", write_config(tmp_path, models=served)) as server:
        reply = complete(connect(server), ["a", "b", "c", "d"], max_tokens=400)
        assert reply.usage.completion_tokens == 1600
        assert server.total("rateio_displaced_sequences_total") > 0
        assert server.total("rateio_kv_cache_cells") == 0


def test_a_disconnect_frees_its_cells_and_its_seat(server, client):
    stream = complete(client, model="one_seat", max_tokens=3800, stream=True)
    next(stream)
    assert server.total("rateio_kv_cache_cells", model="one_seat", tenant="a") > 100
    before = server.total("rateio_tokens_total", model="one_seat", tenant="a", kind="output")
    stream.close()
    complete(client, model="one_seat")
    after = server.total("rateio_tokens_total", model="one_seat", tenant="a", kind="output")
    assert after - before < 2000
    assert server.total("rateio_kv_cache_cells", model="one_seat") == 0


def test_tokens_a_minute_are_a_quota(server):
    metered = connect(server, "metered")
    with pytest.raises(openai.BadRequestError, match="100 tokens a minute"):
        complete(metered, "z" * 101)
    complete(metered, "z" * 60, max_tokens=30)
    with pytest.raises(openai.RateLimitError, match="tokens_per_minute") as refusal:
        complete(metered, "z" * 60)
    assert 20 <= int(refusal.value.response.headers["Retry-After"]) <= 30
    assert (
        server.total("rateio_quota_refusals_total", tenant="metered", quota="tokens_per_minute")
        == 2
    )


def test_metrics_count_tokens_and_time_them(server):
    reply = complete(connect(server, "counted"), max_tokens=10)
    metrics, own = server.metrics(), {"tenant": "counted", "model": "tiny"}
    assert metrics.total("rateio_tokens_total", kind="input", **own) == reply.usage.prompt_tokens
    assert metrics.total("rateio_tokens_total", kind="output", **own) == 10
    assert metrics.total("rateio_first_token_seconds_count", **own) == 1
    assert metrics.total("rateio_next_token_seconds_count", **own) == 9
    assert metrics.total("rateio_slo_tokens_total", result="met", **own) == 9
    assert metrics.total("rateio_slo_requests_total", result="met", **own) == 1
    assert metrics.total("rateio_device_seconds_total", **own) > 0


def test_models_that_do_not_fit_together_finish_their_streams_and_take_turns(tmp_path, slow_model):
    own = {"path": slow_model, "context": 1024, "kv_cache": {"tokens": 1024}, "load": "on_demand"}
    config = write_config(tmp_path, models={"x": own})
    size = json.loads(rateio("check", "-c", config, "--format", "json").stdout)[0]["weights_bytes"]
    config = write_config(
        tmp_path,
        devices={"cpu0": {**ONE_LANE["cpu0"], "memory": size * 3 // 2}},
        loading={"max_wait": "50ms"},
        models={"x": own, "y": own},
    )
    with Server(tmp_path, "--config", config) as server, ThreadPoolExecutor(4) as threads:
        client = connect(server)
        replies = threads.map(lambda name: complete(client, model=name, max_tokens=150), "xyxyxyxy")
        assert [reply.usage.completion_tokens for reply in replies] == [150] * 8
        assert server.total("rateio_model_unloads_total", reason="evicted") > 0
        assert server.total("rateio_model_loads_total") <= 8


def test_a_file_that_is_overwritten_or_broken_harms_nobody(tmp_path, tiny_model):
    (tmp_path / "own.gguf").write_bytes(tiny_model.read_bytes())
    (tmp_path / "cut.gguf").write_bytes(tiny_model.read_bytes()[:-20_000])
    double = models.save(models.scale(2), tmp_path / "double.onnx")
    with Server(tmp_path, "own.gguf", "cut.gguf", double) as server:
        before = text(connect(server), model="own")
        (tmp_path / "own.gguf").write_bytes(b"")
        assert text(connect(server), model="own") == before
        with pytest.raises(openai.InternalServerError, match="cannot be served"):
            complete(connect(server), model="cut")
