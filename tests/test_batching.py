"""A batched answer equals the unbatched one, and a model for which it would not runs unbatched."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from harness import models
from harness.long_run import blocker, mean_batch, queued_together
from harness.server import ONE_LANE, Server, write_config
from harness.triton import INVALID, PROTOCOLS, Client, assert_refused, floats, refused


def together(server, model, requests):
    """Returns the requests' futures and the mean size of their runs."""
    calls = [
        partial(Client(server, PROTOCOLS[number % 3]).infer, model, arrays)
        for number, arrays in enumerate(requests)
    ]
    futures, before, after = queued_together(server, calls)
    return futures, mean_batch(before, after, model=model)


def test_waiting_requests_share_a_run_and_each_gets_its_own_rows(server):
    requests = [np.arange(rows * 3, dtype=np.float32).reshape(-1, 3) + rows for rows in range(1, 6)]
    futures, batch = together(server, "double", requests)
    for future, given in zip(futures, requests, strict=True):
        assert_array_equal(future.result(), 2 * given, strict=True)
    assert batch > 5


def test_requests_of_different_widths_are_not_joined(server):
    requests = [np.full((1, width), width, np.float32) for width in range(1, 5)]
    futures, batch = together(server, "double", requests)
    for future, given in zip(futures, requests, strict=True):
        assert_array_equal(future.result(), 2 * given, strict=True)
    assert batch == 1


def test_strings_of_different_lengths_are_split_back_correctly(server):
    requests = [np.array([[b"a" * rows, b""]] * rows, object) for rows in range(1, 5)]
    calls = [partial(Client(server, "binary").infer, "BYTES", given) for given in requests]
    futures, before, after = queued_together(server, calls)
    assert [future.result().tolist() for future in futures] == [each.tolist() for each in requests]
    assert mean_batch(before, after, model="BYTES") > 4


def test_batch_mates_may_want_different_outputs(server):
    arrays = {"left": floats([5, 6, 7, 8]), "right": floats([1, 1, 1, 1])}
    infer = Client(server, "binary").infer
    calls = [partial(infer, "pair", arrays, output) for output in ["sum", "difference"]]
    futures, before, after = queued_together(server, calls)
    assert [future.result().tolist() for future in futures] == [[[6, 7, 8, 9]], [[4, 5, 6, 7]]]
    assert mean_batch(before, after, model="pair") == 2


def test_no_run_exceeds_max_batch(server):
    futures, batch = together(server, "four_rows", [floats([number]) for number in range(12)])
    assert [future.result().item() for future in futures] == list(range(0, 24, 2))
    assert 1 < batch <= 4


def test_a_request_with_more_rows_than_max_batch_runs_alone(client):
    given = np.arange(50, dtype=np.float32).reshape(50, 1)
    assert_array_equal(client.infer("four_rows", given), 2 * given)


@pytest.mark.parametrize(
    ("model", "alone"), [("centre", lambda row: 0 * row), ("running_total", lambda row: row)]
)
def test_a_model_that_mixes_its_rows_runs_unbatched_and_says_why(server, model, alone):
    assert "row" in server.log_line(model, "runs unbatched: ").split("runs unbatched: ")[1]
    requests = [floats([number, number * number]) for number in range(1, 6)]
    futures, batch = together(server, model, requests)
    for future, given in zip(futures, requests, strict=True):
        assert_array_equal(future.result(), alone(given))
    assert batch == 1


def test_a_model_whose_output_rows_are_not_its_input_rows_answers_each_request_alone(server):
    # Four values in and four out, which a split by rows would hand to the wrong request.
    requests = [floats(1, 2, -1), floats(3), floats(-1, -2), floats(4, 5)]
    futures, _ = together(server, "positives", requests)
    assert [future.result().tolist() for future in futures] == [[1, 2], [3], [], [4, 5]]


def test_a_model_with_a_fixed_first_axis_says_that_it_runs_unbatched(server):
    server.log_line("vector", "runs unbatched: ")
    assert server.total("rateio_model_max_batch", model="vector") <= 1
    assert server.total("rateio_model_max_batch", model="double") == 32


def test_an_id_that_the_model_rejects_fails_only_its_own_request(server):
    ids = [3, 99, 100, 0, -500, 42]
    futures, _ = together(server, "lookup", [np.array([[each]]) for each in ids])
    for future, each in zip(futures, ids, strict=True):
        if 0 <= each < len(models.TABLE):
            assert_array_equal(future.result()[0, 0], models.TABLE[each])
        else:
            assert_refused(future.exception(), INVALID, str(each))


@pytest.mark.parametrize("operator", ["Div", "Mod"])
def test_an_integer_division_that_traps_fails_only_its_own_request(tmp_path, operator):
    # A server of its own, since the processor's answer to these is a signal.
    served = models.save_all(tmp_path, divide=models.integer_operator(operator, "INT64")) | blocker(
        tmp_path
    )
    config = write_config(tmp_path, devices=ONE_LANE, models=served)

    def arrays(x, divisor):
        return {"x": np.array([[x]]), "divisor": np.array([[divisor]])}

    with Server(tmp_path, "--config", config) as server:
        client = Client(server, "binary")
        with refused(INVALID, "zero"):
            client.infer("divide", arrays(1, 0))

        futures, _ = together(server, "divide", [arrays(17, 5), arrays(1, 0), arrays(9, 2)])
        assert_refused(futures[1].exception(), INVALID, "zero")
        answers = [futures[0].result().item(), futures[2].result().item()]
        assert answers == ([3, 4] if operator == "Div" else [2, 1])

        with refused(INVALID):
            client.infer("divide", arrays(np.iinfo(np.int64).min, -1))
        assert client.infer("divide", arrays(0, 7)).item() == 0
