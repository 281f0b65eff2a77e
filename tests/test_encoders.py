"""Encoders take text, and answer as sentence-transformers does."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from langchain_openai import OpenAIEmbeddings
from numpy.testing import assert_allclose

from harness import models
from harness.ensembles import ensemble, port, step, write_repository
from harness.fake_hub import FakeHub
from harness.gateway import gateway, upstream
from harness.long_run import blocker, long_run
from harness.models import node, value
from harness.plain_http import inputs, tensor
from harness.server import DOWNLOAD_PATIENCE, ONE_LANE, Server, rateio, write_config
from harness.tenants import tenants
from harness.tools import installed_by
from harness.waiting import PATIENCE

MINILM = "Xenova/all-MiniLM-L6-v2"
MODES = ["mean", "cls", "max", "lasttoken", "mean_sqrt_len_tokens", "weightedmean"]
# Small models of random weights, and "marco". harness/encoder_reference.py makes them.
LOCAL = [*MODES, "prompted", "whole", "fixed", "source", "dense", "marco", "scorer"]
ADMIN = tenants(admin={})["admin"]["keys"]


def assert_alike(ours, theirs):
    assert np.shape(ours) == np.shape(theirs)
    assert_allclose(ours, theirs, rtol=0, atol=1e-4)


@pytest.fixture(scope="module")
def made():
    return installed_by("sentence_transformers.sh")


@pytest.fixture(scope="module")
def expected(made):
    return json.loads((made / "answers.json").read_text())


@pytest.fixture(scope="module")
def server(tmp_path_factory, made, tiny_encoder):
    folder = tmp_path_factory.mktemp("encoders")
    served = {name: {"path": made / name} for name in LOCAL} | {
        "minilm": {"path": f"hf://{MINILM}", "load": "preload"},
        "int8": {"path": f"hf://{MINILM}/onnx/model_quantized.onnx"},
        "chosen": {"path": made / "mean", "encoder": {"pooling": "cls", "matryoshka": True}},
        "based": {
            "path": made / "source",
            "encoder": {"base": made / "prompted", "matryoshka": True},
        },
        "raw": {"path": made / "scorer", "encoder": {"activation": "none"}},
        "off": {"path": made / "mean", "encoder": False},
        "private": {"path": made / "mean", "tenants": ["counted"]},
        "gguf": {"path": tiny_encoder},
        **models.save_all(folder, double=models.scale(2)),
    }
    config = write_config(
        folder,
        state="state",
        loading={"default": "on_demand"},
        tenants=tenants(
            a={},
            counted={},
            capped={"quota": {"tokens_per_minute": 60}},
            boxed={"isolation": "sandboxed"},
        ),
        models=served,
    )
    (folder / "state").mkdir()
    (folder / "state/hub").symlink_to(os.environ["RATEIO_CACHE"] + "/hub")
    with Server(folder, "--config", config, patience=DOWNLOAD_PATIENCE) as running:
        running.config = config
        yield running


def client_of(server, key="a"):
    url = f"http://127.0.0.1:{server.http}/v1"
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=PATIENCE)


def embed(server, model, texts, key="a", **options):
    with client_of(server, key) as client:
        data = client.embeddings.create(model=model, input=texts, **options).data
    assert [item.index for item in data] == list(range(len(data)))
    return [item.embedding for item in data]


def post(server, route, key="a", **body):
    return server.post(f"/v1/{route}", json.dumps(body).encode(), key=key)


def rerank(server, model, query, documents, **options):
    reply = post(server, "rerank", model=model, query=query, documents=documents, **options)
    assert reply.status == 200, reply.body
    return reply.json()["results"]


def scores(server, model, expected):
    def by_index(query):
        results = rerank(server, model, query, expected["texts"])
        return [one["relevance_score"] for one in sorted(results, key=lambda one: one["index"])]

    return [by_index(query) for query in expected["queries"]]


@pytest.mark.parametrize("model", ["minilm", *MODES, "prompted", "whole", "fixed", "source"])
def test_embeddings_are_those_of_sentence_transformers(server, expected, model):
    assert_alike(embed(server, model, expected["texts"]), expected[model])


@pytest.mark.parametrize("model", ["marco", "scorer"])
def test_scores_are_those_of_its_cross_encoder(server, expected, model):
    assert_alike(scores(server, model, expected), expected[model])


def test_a_bi_encoder_ranks_by_cosine_with_its_prompts(server, expected):
    assert_alike(scores(server, "prompted", expected), expected["cosines"])


def test_a_request_may_name_a_prompt(server, expected):
    vectors = embed(server, "prompted", expected["texts"], extra_body={"prompt_name": "query"})
    assert_alike(vectors, expected["as_queries"])


def test_the_config_overrides_the_files(server, expected):
    assert_alike(embed(server, "chosen", expected["texts"]), expected["cls"])
    assert_alike(embed(server, "based", expected["texts"]), expected["prompted"])
    assert_alike(1 / (1 + np.exp(-np.array(scores(server, "raw", expected)))), expected["scorer"])


def test_what_was_chosen_is_logged(server):
    base = "hf://sentence-transformers/all-MiniLM-L6-v2"
    assert server.log_line("minilm", "256 tokens", "mean pooling", ", normalised", base)


def test_one_string_in_floats_and_by_the_hubs_names(server, expected):
    # Two models come from that repository.
    assert post(server, "embeddings", model=MINILM, input="x").status == 404
    for name in ["minilm", "sentence-transformers/minilm"]:
        vectors = embed(server, name, expected["texts"][1], encoding_format="float")
        assert_alike(vectors, expected["minilm"][1:2])


def test_langchain_works_once_it_sends_text(server, expected):
    options = {"model": "minilm", "base_url": f"http://127.0.0.1:{server.http}/v1", "api_key": "a"}
    embeddings = OpenAIEmbeddings(**options, check_embedding_ctx_length=False)
    assert_alike(embeddings.embed_documents(expected["texts"][:5]), expected["minilm"][:5])
    assert_alike(embeddings.embed_query(expected["texts"][0]), expected["minilm"][0])
    for ids in ([[9906, 1917]], [9906, 1917]):
        with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
            embed(server, "minilm", ids)


def test_the_most_texts_come_back_in_order(server, expected):
    order = np.random.default_rng(1).integers(len(expected["texts"]), size=2048)
    vectors = embed(server, "max", [expected["texts"][index] for index in order])
    assert_alike(vectors, np.array(expected["max"])[order])


def test_the_longest_text_is_cut_like_any_other(server, expected):
    text = expected["texts"][-1]
    assert_alike(embed(server, "mean", (text * 300)[: 2**20]), expected["mean"][-1:])


def test_a_text_is_read_only_as_far_as_its_tokens_may_lie(server):
    near, far = (f"one{' ' * spaces}two" for spaces in (30_000, 500_000))
    assert_alike(embed(server, "minilm", [near, far]), embed(server, "minilm", ["one two", "one"]))


def test_texts_of_different_lengths_share_a_run(server):
    def rows_in_last_run():
        before = server.total("rateio_batch_size_sum", model="max")
        embed(server, "max", ["a " * length for length in range(30, 38)])
        return server.total("rateio_batch_size_sum", model="max") - before

    server.wait_until(lambda: rows_in_last_run() > 1, "a padded batch", 10)


def test_a_quantised_model_answers_each_text_as_if_alone(server, expected):
    texts = expected["texts"][:5]
    alone = [embed(server, "int8", text)[0] for text in texts]
    assert embed(server, "int8", texts) == alone
    assert np.sum(np.array(alone) * expected["minilm"][:5], axis=1).min() > 0.9


def test_tenants_ask_at_once_and_one_from_its_sandbox(server, expected):
    def ask(turn):
        text = turn % len(expected["texts"])
        vectors = embed(server, "prompted", expected["texts"][text], ["a", "boxed"][turn % 2])
        assert_alike(vectors[0], expected["prompted"][text])

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(ask, range(22)))
    assert_alike(embed(server, "minilm", expected["texts"][0], "boxed"), expected["minilm"][:1])


def test_only_a_matryoshka_model_gives_shorter_vectors(server, expected):
    texts = expected["texts"]
    assert_alike(embed(server, "mean", texts, dimensions=16), expected["mean"])
    assert_alike(embed(server, "chosen", texts, dimensions=4), np.array(expected["cls"])[:, :4])
    start = np.array(expected["prompted"])[:, :4]
    unit = start / np.linalg.norm(start, axis=1, keepdims=True)
    assert_alike(embed(server, "based", texts, dimensions=4), unit)


def test_rerank_gives_the_best_first(server):
    documents = ["Bread is baked.", {"text": 'Lisbon is the "capital" of Portugal.'}, "Portugal"]
    first, second = rerank(server, "marco", "Capital of Portugal?", documents, top_n=2)
    assert (first["index"], first["document"], second["index"]) == (1, documents[1], 2)
    bare = rerank(server, "marco", "Capital?", documents, top_n=9, return_documents=False)
    assert [set(result) for result in bare] == [{"index", "relevance_score"}] * 3


def test_a_request_is_counted_once_with_its_tokens(server, expected):
    reply = post(server, "embeddings", "counted", model="minilm", input=expected["texts"])
    tokens = expected["minilm_tokens"]
    assert reply.json()["usage"] == {"prompt_tokens": tokens, "total_tokens": tokens}
    assert "compute" in reply.headers["Server-Timing"]
    labels = {"tenant": "counted", "model": "minilm"}
    assert server.total("rateio_tokens_total", kind="input", **labels) == tokens
    assert server.total("rateio_requests_total", tenant="counted") == 1

    def billed():
        rows = json.loads(rateio("usage", "--config", server.config, "--format", "json").stdout)
        return [row for row in rows if row["tenant"] == "counted" and row["requests"]]

    (row,) = server.wait_until(billed, "the ledger")
    assert (row["model"], row["requests"], row["input_tokens"]) == ("minilm", 1, tokens)
    assert row["device_seconds"] > 0


def test_tokens_count_against_the_quota(server):
    text = "many words " * 50
    assert post(server, "embeddings", "capped", model="mean", input=text).status == 200
    refused = post(server, "embeddings", "capped", model="mean", input=text)
    assert refused.status == 429
    assert int(refused.headers["Retry-After"]) > 0
    assert "tokens_per_minute" in refused.json()["error"]["message"]


def test_encoders_are_listed_and_their_parts_are_not(server):
    with client_of(server) as client:
        listed = {model.id for model in client.models.list()}
        assert client.models.retrieve("marco").id == "marco"
    assert {"minilm", "mean", "marco", "gguf"} <= listed
    assert not {"off", "double", "private"} & listed
    assert not any("/" in name for name in listed)
    ready = {sample.labels["model"] for sample in server.metrics().samples("rateio_model_ready")}
    assert ready == {*json.loads(server.config.read_text())["models"]}
    for name in ["private", "mean/text", "mean/tokenizer"]:
        assert post(server, "embeddings", model=name, input="x").status == 404


REFUSED = {
    "no input": ("embeddings", {"model": "mean"}, '"input" is missing'),
    "no texts": ("embeddings", {"model": "mean", "input": []}, "from 1 to 2048"),
    "too many": ("embeddings", {"model": "mean", "input": [""] * 2049}, "from 1 to 2048"),
    "mixed": ("embeddings", {"model": "mean", "input": ["a", 1]}, "input[1]"),
    "too long": ("embeddings", {"model": "mean", "input": "x" * (2**20 + 1)}, "1048576"),
    "too much": ("embeddings", {"model": "mean", "input": ["x" * 2**20] * 9}, "8 MiB"),
    "shorter": ("embeddings", {"model": "mean", "input": "a", "dimensions": 8}, "matryoshka"),
    "longer": ("embeddings", {"model": "chosen", "input": "a", "dimensions": 17}, "gives 16"),
    "prompt": ("embeddings", {"model": "prompted", "input": "a", "prompt_name": "q"}, '"query"'),
    "cross": ("embeddings", {"model": "scorer", "input": "a"}, "/v1/rerank"),
    "off": ("embeddings", {"model": "off", "input": "a"}, "/v2/models/off/infer"),
    "chat": ("completions", {"model": "mean", "prompt": "a"}, "/v1/embeddings"),
    "gguf": ("rerank", {"model": "gguf", "query": "a", "documents": ["b"]}, "ONNX"),
    "no query": ("rerank", {"model": "scorer", "documents": ["b"]}, '"query" is missing'),
    "no text": ("rerank", {"model": "scorer", "query": "a", "documents": [{}]}, "[0].text"),
    "misspelt": ("rerank", {"model": "scorer", "query": "a", "topn": 1}, '"top_n"'),
    "long query": ("rerank", {"model": "scorer", "query": "a" * 65537, "documents": [""]}, "65536"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_request_is_told_why(server, case):
    route, body, words = REFUSED[case]
    reply = post(server, route, **body)
    assert reply.status == 400
    assert words in reply.json()["error"]["message"]


def test_a_module_that_cannot_be_applied_refuses_text_but_not_tensors(server):
    reply = post(server, "embeddings", model="dense", input="a")
    assert reply.status == 503
    assert "Dense" in reply.json()["error"]["message"]
    ids = [tensor([1, 1], name=name, datatype="INT64") for name in ["input_ids", "attention_mask"]]
    assert len(server.infer("dense", inputs(*ids), key="a").data()) == 2 * 16


def test_check_says_how_text_is_handled(made, tmp_path):
    done = rateio("check", made / "cls", made / "dense", made / "scorer", "--format", "json")
    assert done.returncode == 0, done.stderr
    cls, dense, scorer = (row["detail"] for row in json.loads(done.stdout))
    assert "41 tokens, by cls pooling" in cls
    assert "padded" in cls
    assert "takes no text" in dense
    assert "with a sigmoid" in scorer
    config = write_config(tmp_path, models={"m": {"path": made / "dense", "encoder": True}})
    done = rateio("check", "--config", config)
    assert done.returncode == 1
    assert "Dense" in done.stdout


def test_a_declared_encoder_that_takes_no_text_is_not_ready(made, tmp_path):
    served = {name: {"path": made / name, "encoder": True} for name in ["dense", "mean"]}
    with Server(tmp_path, "--config", write_config(tmp_path, models=served)) as server:
        assert "serving 1 of 2 models" in server.log_line("ready")
        assert server.get("/v2/models/dense/ready").status != 200
        assert server.get("/v2/models/mean/ready").status == 200


def save_graph(folder, made, output="last_hidden_state"):
    """Gives its position_ids back: as a vector of one number for each token, or else whole."""
    names = ["input_ids", "attention_mask", "position_ids"]
    nodes = [node("Cast", ["position_ids"], ["floats"], to=models.TYPES["FP32"])]
    if output == "last_hidden_state":
        nodes.append(node("Unsqueeze", ["floats", "axes"], [output]))
        shape = ["rows", "columns", 1]
    else:
        nodes.append(node("Identity", ["floats"], [output]))
        shape = models.MATRIX
    taken = [value(name, datatype="INT64") for name in names]
    proto = models.model(nodes, taken, [value(output, shape)], axes=np.array([2]))
    models.save(proto, folder / "model.onnx")
    for name in ["tokenizer.json", "config.json"]:
        shutil.copy(made / "mean" / name, folder)
    return folder


def test_no_vector_is_made_from_a_guess(made, tmp_path):
    roberta = save_graph(tmp_path / "roberta", made)
    served = {
        "roberta": {"path": roberta / "model.onnx"},
        "stranger": {"path": roberta / "other/model.onnx"},
        "pooler": {"path": save_graph(tmp_path / "pooler", made, output="pooler_output")},
    }
    (roberta / "other").mkdir()
    shutil.copy(roberta / "model.onnx", roberta / "other")
    with Server(tmp_path, "--config", write_config(tmp_path, models=served)) as server:
        # The mean of the positions 2, 3 and 4.
        assert embed(server, "roberta", "a") == [[3]]
        for name, words in [("stranger", "tokenizer.json"), ("pooler", "encoder.output")]:
            reply = post(server, "embeddings", model=name, input="a")
            assert words in reply.json()["error"]["message"]


def test_the_tokenizers_config_goes_over_its_file_and_faults_name_the_model(made, tmp_path):
    llama = {"tokenizer_class": "LlamaTokenizer"}
    configs = {
        "bare": ("mean", llama | {"add_bos_token": False}),
        "framed": ("mean", llama | {"add_eos_token": True}),
        "unknown": ("mean", llama | {"bos_token": "<none>"}),
        "joined": ("marco", {"tokenize_chinese_chars": False}),
    }
    for name, (source, config) in configs.items():
        folder = save_graph(tmp_path / name, made)
        shutil.copy(made / source / "tokenizer.json", folder)
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    served = {name: {"path": tmp_path / name, "encoder": True} for name in configs}
    with Server(tmp_path, "--config", write_config(tmp_path, models=served)) as server:

        def tokens(model, text):
            return post(server, "embeddings", model=model, input=text).json()["usage"]

        assert [tokens(name, "a")["prompt_tokens"] for name in ["bare", "framed"]] == [1, 3]
        # One unknown word, where it would be two.
        assert tokens("joined", "\u9f98\u9f98")["prompt_tokens"] == 3
        message = post(server, "embeddings", model="unknown", input="a").json()["error"]["message"]
        assert "<none>" in message
        assert server.total("rateio_model_loads_total", model="bare", part="tokenizer") == 1
        assert '/tokenizer"' not in message + server.log


def test_a_hidden_step_that_has_a_tokenizer_still_gives_its_own_tensors(made, tmp_path):
    ports = port("input", "x", "[1, -1]", "INT64") + port("output", "y", "[1, -1, 1]")
    takes = dict.fromkeys(["input_ids", "attention_mask", "position_ids"], "x")
    front = ensemble(step("m", takes, {"last_hidden_state": "y"}), tensors=ports)
    repository = write_repository(tmp_path / "repository", e=front)
    save_graph(repository / "m/1", made)
    config = write_config(
        tmp_path,
        repository=repository,
        tenants=tenants(a={}, b={}),
        models={"m": {"tenants": ["a"]}},
    )
    with Server(tmp_path, "--config", config) as server:
        for key in "ab":
            body = inputs(tensor([1, 1, 7], datatype="INT64"))
            assert server.infer("e", body, key=key).data() == [1, 1, 7]


def test_max_queue_counts_requests_and_not_their_texts(made, tmp_path):
    served = {"m": {"path": made / "mean", "max_queue": 2, "encoder": True}} | blocker(tmp_path)
    config = write_config(tmp_path, devices=ONE_LANE, models=served)
    # Each is a step of the tokenizer.
    texts = ["a" * 2**15] * 3
    with Server(tmp_path, "--config", config) as server:
        with long_run(server) as submit:
            replies = []
            for count in [1, 2]:
                replies.append(submit(embed, server, "m", texts))
                server.wait_for_in_flight(count, model="m")
            refused = post(server, "embeddings", model="m", input="a")
            assert 'model "m" is full at 2 requests' in refused.json()["error"]["message"]
        assert [len(reply.result()) for reply in replies] == [3, 3]


def test_a_tokenizer_that_nobody_asked_for_holds_up_no_reload(made, tmp_path):
    # A sandbox's Python may not read the hub's cache.
    served = {"m": {"path": save_graph(tmp_path / "state/hub/m", made) / "model.onnx"}}

    def configure(**teams):
        teams = tenants(a={}, **teams)
        return write_config(tmp_path, state="state", admin_keys=ADMIN, tenants=teams, models=served)

    with Server(tmp_path, "--config", configure()) as server:
        configure(boxed={"isolation": "sandboxed"})
        reply = server.post("/admin/reload", b"", key="admin")
        assert reply.status == 200, reply.body
        assert post(server, "embeddings", "boxed", model="m", input="a").status == 503


def test_a_reload_follows_the_files_and_the_settings(made, expected, tmp_path):
    folder = shutil.copytree(made / "mean", tmp_path / "repository/m/1")
    (folder / "onnx/model.onnx").rename(folder / "model.onnx")

    def configure(**settings):
        return write_config(tmp_path, admin_keys=ADMIN, repository="repository", **settings)

    def assert_reloads_to(name):
        assert server.post("/admin/reload", b"", key="admin").status == 200
        assert_alike(embed(server, "m", expected["texts"]), expected[name])

    with Server(tmp_path, "--config", configure()) as server:
        assert_reloads_to("mean")
        shutil.copy(made / "cls/1_Pooling/config.json", folder / "1_Pooling")
        assert_reloads_to("cls")
        configure(models={"m": {"encoder": {"pooling": "max"}}})
        assert_reloads_to("max")


@pytest.mark.parametrize("is_base", [False, True])
def test_a_reload_follows_the_files_that_modules_json_names(made, expected, tmp_path, is_base):
    folder = shutil.copytree(made / "mean", tmp_path / "settings")
    (folder / "1_Pooling").rename(folder / "2_Pooling")
    (folder / "modules.json").write_text((folder / "modules.json").read_text().replace("1_", "2_"))
    (folder / "sentence_bert_config.json").unlink()
    served = {"path": made / "mean", "encoder": {"base": folder}} if is_base else {"path": folder}
    config = write_config(tmp_path, admin_keys=ADMIN, models={"m": served})
    with Server(tmp_path, "--config", config) as server:

        def tokens_after_a_reload():
            assert server.post("/admin/reload", b"", key="admin").status == 200
            reply = post(server, "embeddings", key=None, model="m", input="a " * 20)
            return reply.json()["usage"]["prompt_tokens"]

        assert tokens_after_a_reload() == 22
        shutil.copy(made / "cls/1_Pooling/config.json", folder / "2_Pooling")
        assert tokens_after_a_reload() == 22
        assert_alike(embed(server, "m", expected["texts"][:1]), expected["cls"][:1])
        (folder / "sentence_roberta_config.json").write_text('{"max_seq_length": 9}')
        assert tokens_after_a_reload() == 9


def test_a_tokenizer_that_cuts_on_the_left_keeps_a_texts_end(made, tmp_path):
    folder = shutil.copytree(made / "mean", tmp_path / "m")
    (folder / "tokenizer_config.json").write_text('{"truncation_side": "left"}')
    served = {"m": {"path": folder, "encoder": {"max_tokens": 8}}}
    with Server(tmp_path, "--config", write_config(tmp_path, models=served)) as server:
        end = " ".join("abcdefgh")
        assert_alike(*embed(server, "m", ["z " * 5000 + end, end]))


@pytest.mark.parametrize(
    ("stable", "step"), [("path", "50%"), ("path", "shadow"), ("upstream", "shadow")]
)
def test_a_canary_gets_text_too(server, made, expected, tmp_path, stable, step):
    (tmp_path / "key").write_text("a")
    upstream = {"protocol": "openai", "urls": [f"http://127.0.0.1:{server.http}"]}
    places = {"path": made / "mean", "upstream": upstream | {"model": "mean", "key": "file:key"}}
    canary = {"path": made / "cls", "steps": [step]}
    config = write_config(tmp_path, models={"m": {stable: places[stable], "canary": canary}})
    with Server(tmp_path, "--config", config) as trying:
        assert "serving 2 of 2 models" in trying.log_line("ready")

        def ask():
            return embed(trying, "m", expected["texts"][0])[0]

        if step == "shadow":
            assert_alike(ask(), expected["mean"][0])
            labels = {"model": "m", "version": "2"}
            trying.wait_until(
                lambda: trying.total("rateio_device_seconds_total", **labels), "the copy's run"
            )
        else:
            trying.wait_until(lambda: np.allclose(ask(), expected["cls"][0], atol=1e-4), "its turn")


@pytest.fixture
def hub(made):
    """Has acme/tiny at v2, an export that lacks the files of its base model, maker/tiny."""
    with FakeHub() as running:
        for file in (made / "prompted").rglob("*.*"):
            name = file.relative_to(made / "prompted")
            running.files[f"/maker/tiny/resolve/main/{name}"] = file.read_bytes()
        for name in ["onnx/model.onnx", "tokenizer.json"]:
            running.files[f"/acme/tiny/resolve/v2/{name}"] = (made / "mean" / name).read_bytes()
        running.files["/acme/tiny/resolve/v2/config.json"] = b'{"_name_or_path": "maker/tiny"}'
        yield running


@pytest.fixture
def env(hub, tmp_path):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    return {**inherited, "HF_ENDPOINT": hub.url, "RATEIO_CACHE": str(tmp_path / "cache")}


def test_a_repository_is_all_that_it_takes_and_then_no_hub(hub, env, expected, tmp_path):
    for name in ["tiny", "acme/tiny"]:
        hub.seen.clear()
        with Server(tmp_path, "hf://acme/tiny@v2", env=env) as server:
            assert_alike(embed(server, name, expected["texts"]), expected["prompted"])
    assert hub.seen == []


def test_a_base_that_the_hub_lacks_is_no_reason_for_defaults(hub, env, expected, tmp_path):
    base = {path: hub.files.pop(path) for path in list(hub.files) if path.startswith("/maker/")}
    done = rateio("check", "hf://acme/tiny@v2", env=env)
    assert done.returncode == 1
    assert "encoder.base" in done.stdout
    hub.files.update(base)
    with Server(tmp_path, "hf://acme/tiny@v2", env=env) as server:
        assert_alike(embed(server, "tiny", expected["texts"]), expected["prompted"])


def test_a_file_of_the_hub_fetches_and_loads_nothing_for_text_until_asked(hub, env, tmp_path):
    with Server(tmp_path, "m=hf://acme/tiny@v2/onnx/model.onnx", env=env) as server:
        assert [model["id"] for model in server.get("/v1/models").json()["data"]] == ["m"]
        assert len(hub.seen) == 1
        assert "tokenizer" not in server.log
        assert len(embed(server, "m", "a")[0]) == 16


def test_a_gateway_passes_on_text_and_tensors_and_shadows_them_here(server, made, tmp_path):
    (tmp_path / "key").write_text("a")
    served = {name: upstream("rateio", server, key="file:key") for name in ["mean", "scorer"]}
    canary = {"path": made / "cls", "steps": ["shadow"], "min_requests": 1_000_000}
    served["mean"]["canary"] = canary
    ids = tensor([0, 9, 2], name="input_ids", datatype="INT64")
    body = inputs(ids, tensor([1, 1, 1], name="attention_mask", datatype="INT64"))
    with gateway(tmp_path, served, tenants=tenants(a={"class": "batch"})) as front:
        assert_alike(embed(front, "mean", ["One", "two"]), embed(server, "mean", ["One", "two"]))
        assert rerank(front, "scorer", "Why", ["So"]) == rerank(server, "scorer", "Why", ["So"])
        assert front.total("rateio_tokens_total", model="scorer") > 0
        front.wait_until(lambda: front.total("rateio_device_seconds_total", version="2"), "a copy")
        ours, theirs = (each.infer("mean", body, key="a").data() for each in [front, server])
        assert_alike(ours, theirs)
