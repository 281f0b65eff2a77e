"""What a config.pbtxt asks of a model is done as Triton does it."""

import signal
import struct

import numpy as np
import pytest
from onnx import TensorProto, helper

from harness import models
from harness.long_run import blocker, long_run
from harness.models import node, value
from harness.server import ONE_LANE, Server, write_config
from harness.triton import INVALID, OVERLOADED, TIMED_OUT, Client, floats, refused

ONE = floats([1, 1])
DOUBLE = models.scale(2)


def tensor(kind, name, dims, more="", data_type="FP32"):
    return f'{kind} {{ name: "{name}" data_type: TYPE_{data_type} dims: {dims} {more} }}\n'


def plain(rows=8, x="", y="", dims="[-1]"):
    return (
        f"max_batch_size: {rows} " + tensor("input", "x", dims, x) + tensor("output", "y", dims, y)
    )


def queue(policy, more=""):
    return plain() + f"dynamic_batching {{ default_queue_policy {{ {policy} }} {more} }}"


def warmup(data, dims="[2]", data_type="INT64", name="x"):
    sample = f'key: "{name}" value {{ data_type: TYPE_{data_type} dims: {dims} {data} }}'
    return f'model_warmup {{ name: "sample" batch_size: 3 count: 2 inputs {{ {sample} }} }}\n'


def row_sums():
    nodes = [node("ReduceSum", ["x", "axes"], ["y"], keepdims=0)]
    return models.model(nodes, [value("x", ["rows", "n", 2])], [value("y", ["rows"])], axes=[1, 2])


def total():
    nodes = [node("ReduceSum", ["x"], ["y"], keepdims=0)]
    return models.model(nodes, [value("x", [2])], [value("y", [])])


def with_default():
    """Adds "bias", which is ten unless it is given. It is large enough to be cached apart."""
    nodes = [node("ReduceMax", ["bias"], ["top"]), node("Add", ["x", "top"], ["y"])]
    bias = np.full(2000, 10, np.float32)
    return models.model(nodes, [value("x"), value("bias", [2000])], [value("y")], bias=bias)


def with_optionals():
    """x + plus - minus, where either may be left out."""
    nodes, inputs, last = [], [value("x", ["rows", 2])], "x"
    for name, operator, result in [("plus", "Add", "sum"), ("minus", "Sub", "y")]:
        kind = helper.make_tensor_type_proto(TensorProto.FLOAT, ["rows", 2])
        inputs.append(helper.make_value_info(name, helper.make_optional_type_proto(kind)))
        given = [node("OptionalGetElement", [name], ["it"]), node(operator, [last, "it"], ["out"])]
        absent = [node("Identity", [last], ["out"])]
        branches = {
            key: helper.make_graph(body, key, [], [value("out", ["rows", 2])])
            for key, body in [("then_branch", given), ("else_branch", absent)]
        }
        nodes += [
            node("OptionalHasElement", [name], [f"has_{name}"]),
            node("If", [f"has_{name}"], [result], **branches),
        ]
        last = result
    proto = models.model(nodes, inputs, [value("y", ["rows", 2])])
    proto.opset_import[0].version = 18
    return proto


LABELLED = 'label_filename: "labels.txt"'
MODELS = {
    "row_sums": (
        row_sums(),
        "max_batch_size: 8 "
        + tensor("input", "x", "[-1, 1, 2]", "reshape { shape: [-1, 2] }")
        + tensor("output", "y", "[1]", "reshape { shape: [] }")
        + warmup("random_data: true", "[3, 1, 2]", "FP32"),
    ),
    "flat": (
        models.scale(2, shape=[1, 2, 2]),
        plain(0, "reshape { shape: [1, 2, 2] }", "reshape { shape: [1, 2, 2] }" + LABELLED, "[4]"),
    ),
    "total": (total(), tensor("input", "x", "[2]") + tensor("output", "y", "[1]")),
    "labelled": (DOUBLE, plain(y=LABELLED)),
    "whole": (models.identity("INT64"), ""),
    "text": (models.identity("BYTES"), warmup('input_data_file: "text"', "[1]", "STRING")),
    "with_default": (with_default(), tensor("input", "bias", "[2000]", "optional: true")),
    "with_optionals": (with_optionals(), "max_batch_size: 8"),
    "not_optional": (DOUBLE, plain(x="optional: true")),
    "warm": (models.lookup(), warmup('input_data_file: "good"') + warmup("zero_data: true")),
    "bad_data": (models.lookup(), warmup('input_data_file: "bad"')),
    "short_data": (models.lookup(), warmup('input_data_file: "good"', "[3]")),
    "bad_name": (models.lookup(), warmup("zero_data: true", name="z")),
    "no_data": (models.lookup(), warmup('input_data_file: "absent"')),
    "no_labels": (DOUBLE, plain(y='label_filename: "absent.txt"')),
    "bad_parameter": (
        DOUBLE,
        'parameters { key: "intra_op_thread_count" value { string_value: "auto" } }',
    ),
    "ragged": (DOUBLE, plain(x="allow_ragged_batch: true")),
    "short_queue": (DOUBLE, queue("max_queue_size: 1")),
    "impatient": (DOUBLE, queue("default_timeout_microseconds: 1000")),
    "overruled": (DOUBLE, queue("default_timeout_microseconds: 1000 max_queue_size: 1")),
    "delaying": (DOUBLE, queue("default_timeout_microseconds: 1000 timeout_action: DELAY")),
    "firm": (DOUBLE, queue("default_timeout_microseconds: 600000000")),
    "lenient": (DOUBLE, queue("default_timeout_microseconds: 600000000 allow_timeout_override: 1")),
    "levels": (
        DOUBLE,
        queue(
            "",
            "priority_levels: 2 default_priority_level: 2"
            " priority_queue_policy { key: 2 value { max_queue_size: 1 } }",
        ),
    ),
    "accelerated": (
        DOUBLE,
        """instance_group { kind: KIND_GPU gpus: [63] }
        optimization { execution_accelerators {
            gpu_execution_accelerator { name: "tensorrt" } } }""",
    ),
}
FILES = {
    "labels.txt": "\ufeffcat\r\ndog: large\r\n\r\ngarça".encode(),
    "warmup/good": struct.pack("<2q", 1, 99),
    "warmup/bad": struct.pack("<2q", 1, 100),
    "warmup/text": b"\2\0\0\0hi",
}


def add(repository, name, proto, config):
    models.save(proto, repository / name / "1/model.onnx")
    (repository / name / "config.pbtxt").write_text(config)
    (repository / name / "warmup").mkdir()
    for file, contents in FILES.items():
        (repository / name / file).write_bytes(contents)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    for name, (proto, config) in MODELS.items():
        add(folder / "repository", name, proto, config)
    entries = blocker(folder) | {"overruled": {"timeout": "10m", "max_queue": 5}}
    config = write_config(folder, devices=ONE_LANE, repository="repository", models=entries)
    with Server(folder, "--config", config) as running:
        yield running


@pytest.fixture
def infer(server):
    return Client(server, "binary").infer


def classes(client, model, array, count):
    form = {"binary_data": client.protocol == "binary"} if client.protocol != "grpc" else {}
    wanted = [client.api.InferRequestedOutput("y", class_count=count, **form)]
    result = client.call("infer", model, [client.encode("x", array)], outputs=wanted)
    decode = np.vectorize(lambda each: each.decode() if isinstance(each, bytes) else each)
    return decode(result.as_numpy("y")).tolist()


def test_clients_use_the_dims_and_the_model_gets_the_reshape(client):
    assert client.infer("row_sums", np.ones((2, 3, 1, 2), np.float32)).tolist() == [[6], [6]]
    assert client.infer("flat", floats(1, 2, 3, 4)).tolist() == [2, 4, 6, 8]
    with refused(INVALID, "[-1,-1,1,2]"):
        client.infer("row_sums", np.ones((2, 3, 2), np.float32))


def test_reshaped_requests_share_a_run(server, infer):
    def runs():
        return server.get("/v2/models/row_sums/stats").json()["model_stats"][0]["execution_count"]

    before = runs()
    with long_run(server) as submit:
        sent = [submit(infer, "row_sums", np.full((n, 1, 1, 2), n, np.float32)) for n in (1, 2)]
        server.wait_for_in_flight(2, model="row_sums")
    assert [each.result().tolist() for each in sent] == [[[2]], [[4], [4]]]
    assert runs() == before + 1


def test_a_scalar_output_takes_its_declared_shape(infer):
    assert infer("total", floats(1, 2)).tolist() == [3]


def test_classes_come_highest_first_with_their_labels(client):
    assert classes(client, "labelled", floats([1, 3, 2, 0, 9], [0, 0, 0, 0.25, -1]), 3) == [
        ["18.000000:4", "6.000000:1:dog: large", "4.000000:2"],
        ["0.500000:3:garça", "0.000000:0:cat", "0.000000:1:dog: large"],
    ]
    assert classes(client, "flat", floats(1, 0, 0, 2), 2) == ["4.000000:3:garça", "2.000000:0:cat"]
    big = 2**62
    assert classes(client, "whole", np.array([[big, big + 1]]), 9) == [[f"{big + 1}:1", f"{big}:0"]]
    with refused(INVALID, "classification", "BYTES"):
        classes(client, "text", np.array([[b"a"]], object), 1)


def test_not_a_number_is_the_last_class(server):
    found = classes(Client(server, "binary"), "labelled", floats([np.nan, -np.inf, 1]), 3)
    assert [each.split(":")[1] for each in found[0]] == ["2", "1", "0"]
    assert "classification" in server.get("/v2").json()["extensions"]


def test_an_initializer_is_the_default_of_an_optional_input(infer):
    assert infer("with_default", ONE).tolist() == [[11, 11]]
    bias = np.full(2000, 5, np.float32)
    assert infer("with_default", {"bias": bias, "x": ONE}).tolist() == [[6, 6]]
    with refused(INVALID, '"x" is missing'):
        infer("with_default", {"bias": bias})


def test_only_requests_with_the_same_optional_inputs_share_a_run(server, infer):
    with long_run(server) as submit:
        sent = [
            submit(infer, "with_optionals", {"x": ONE} | dict.fromkeys(names, ONE * 5))
            for names in [[], ["plus"], ["minus"], ["minus", "plus"], ["plus"]]
        ]
        server.wait_for_in_flight(5, model="with_optionals")
    assert [each.result()[0, 0] for each in sent] == [1, 6, -4, 1, 6]
    (statistics,) = server.get("/v2/models/with_optionals/stats").json()["model_stats"]
    assert statistics["execution_count"] == 4


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("not_optional", ["optional", "initializer"]),
        ("bad_data", ['model_warmup "sample", which failed', "100"]),
        ("short_data", ["warmup/good", "needs 24 bytes"]),
        ("no_data", ["warmup/absent is missing"]),
        ("bad_name", ["model_warmup", 'no input "z"']),
        ("no_labels", ["absent.txt is missing"]),
        ("bad_parameter", ["intra_op_thread_count must be a whole number"]),
        ("ragged", ["allow_ragged_batch"]),
    ],
)
def test_a_fault_that_changes_no_answer_gets_a_warning(server, infer, model, words):
    takes_ids = model.endswith(("_data", "_name"))
    assert infer(model, np.array([[1, 2]]) if takes_ids else ONE).size > 0
    server.log_line("warning", f'"{model}"', *words)


def test_what_such_a_field_promised_is_not_offered(server, infer):
    assert classes(Client(server, "binary"), "no_labels", floats([1]), 1) == [["2.000000:0"]]
    (declared,) = server.get("/v2/models/not_optional/config").json()["input"]
    assert not declared["optional"]


def test_a_warm_up_is_nobodys_request(server):
    assert server.get("/v2/models/warm/ready").status == 200
    assert server.total("rateio_requests_total", model="warm") == 0


def test_queue_sizes_hold_for_the_model_or_for_each_priority(server, infer):
    with long_run(server) as submit:
        sent = [submit(infer, name, ONE) for name in ["short_queue", "levels"]]
        sent += [submit(infer, "levels", ONE, priority=1) for _ in range(2)]
        server.wait_for_in_flight(1, model="short_queue")
        server.wait_for_in_flight(3, model="levels")
        with refused(OVERLOADED, "full at 1"):
            infer("short_queue", ONE)
        # One beyond the levels gets the default.
        with refused(OVERLOADED, "priority 2"):
            infer("levels", ONE, priority=9)
    assert all(each.result()[0, 0] == 2 for each in sent)


def test_queue_timeouts_follow_the_policy_unless_rateio_yaml_has_its_own(server, infer):
    with long_run(server) as submit:
        sent = [submit(infer, name, ONE) for name in ["delaying", "overruled", "overruled"]]
        sent.append(submit(infer, "firm", ONE, timeout=1000))
        for name, count in [("delaying", 1), ("overruled", 2), ("firm", 1)]:
            server.wait_for_in_flight(count, model=name)
        with refused(TIMED_OUT, "start on it within 1 ms"):
            infer("impatient", ONE)
        with refused(TIMED_OUT):
            infer("lenient", ONE, timeout=2000)
    assert all(each.result()[0, 0] == 2 for each in sent)


def test_a_missing_card_or_accelerator_gets_one_warning_and_a_fall_back(server, infer):
    assert infer("accelerated", ONE)[0, 0] == 2
    for field in ["instance_group.kind", "gpu_execution_accelerator"]:
        (line,) = [line for line in server.log.splitlines() if field in line]
        assert '"accelerated"' in line


def test_the_config_reads_back_completed(server, transport):
    def config(model):
        found = Client(server, transport).call("get_model_config", model)
        return found.get("config", found)

    (output,) = config("flat")["output"]
    assert [*map(int, output["dims"] + output["reshape"]["shape"])] == [4, 1, 2, 2]
    assert output["label_filename"] == "labels.txt"
    found = config("with_optionals")
    assert [each.get("optional", False) for each in found["input"]] == [False, True, True]
    assert found["dynamic_batching"]["preferred_batch_size"] == [8]
    assert found["instance_group"][0]["count"] == 1
    assert found["default_model_filename"] == "model.onnx"


def test_each_graph_level_has_its_own_session_and_cached_graph(tmp_path):
    nodes = [node("Identity", ["x"], ["same"]), node("Relu", ["same"], ["y"])]
    file = models.save(models.model(nodes, [value("x")], [value("y")]), tmp_path / "model.onnx")
    for name, level in [("all", 0), ("none", 2)]:
        (tmp_path / "repository" / name / "1").mkdir(parents=True)
        (tmp_path / "repository" / name / "1/model.onnx").symlink_to(file)
        config = f"optimization {{ graph {{ level: {level} }} }}"
        (tmp_path / "repository" / name / "config.pbtxt").write_text(config)
    with Server(
        tmp_path, "--config", write_config(tmp_path, repository="repository", state="state")
    ):
        graphs = (tmp_path / "state/graphs").glob("*.graph/graph.onnx")
        assert sorted(b"Identity" in each.read_bytes() for each in graphs) == [False, True]


def test_a_sandbox_honours_the_config_too(tmp_path):
    for name in ["row_sums", "labelled", "bad_data"]:
        add(tmp_path / "repository", name, *MODELS[name])
    tenants = {"a": {"anonymous": True, "isolation": "sandboxed"}}
    config = write_config(tmp_path, repository="repository", tenants=tenants)
    with Server(tmp_path, "--config", config) as server:
        client = Client(server, "binary")
        assert client.infer("row_sums", np.ones((1, 3, 1, 2), np.float32)).tolist() == [[6]]
        assert classes(client, "labelled", floats([1, 0]), 1) == [["2.000000:0:cat"]]
        assert client.infer("bad_data", np.array([[1, 2]])).size > 0
        server.log_line("model_warmup", "failed")


def test_a_reload_takes_new_labels(tmp_path):
    add(tmp_path / "repository", "labelled", *MODELS["labelled"])
    with Server(tmp_path, "--model-repository", "repository") as server:
        (tmp_path / "repository/labelled/labels.txt").write_text("lynx\n")
        server.process.send_signal(signal.SIGHUP)
        server.log_line("its labels")
        assert classes(Client(server, "binary"), "labelled", floats([1]), 1) == [
            ["2.000000:0:lynx"]
        ]
