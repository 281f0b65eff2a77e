"""Loads one instance of a model, and answers the server's runs. See engine/python/messages.h."""

from __future__ import annotations

import importlib.util
import io
import json
import os
import re
import signal
import sys
import traceback
import types
from typing import TYPE_CHECKING, Any

from rateio_channel import Channel, aligned

if TYPE_CHECKING:
    from triton_python_backend_utils import InferenceRequest, ResponseSender

LONGEST_MESSAGE = 2000
FOLDERS = re.compile(r"""(?<![\w:/.>-])(/[^\s'"/]+)/(?:[^\s'"/]+/)*""")


class MisuseError(Exception):
    """The model has broken Triton's rules, and a traceback would show only our code."""


def for_clients(message: str, folder: str) -> str:
    """Without the server's folders."""
    message = message[:LONGEST_MESSAGE].replace(folder + "/", "")
    message = message.replace(folder, os.path.basename(folder))
    message = FOLDERS.sub(lambda found: "" if os.path.isdir(found[1]) else found[0], message)
    return message.encode("utf-8", "replace").decode()


def explain(error: BaseException, folder: str) -> dict[str, Any]:
    """Logs the exception that is being handled, and returns the message for the server."""
    if isinstance(error, MisuseError):
        text = details = str(error)
    else:
        text = traceback.format_exception_only(type(error), error)[-1].strip()
        details = traceback.format_exc()
    sys.stderr.write("".join(f"python error: {line}\n" for line in details.splitlines()))
    return {"error": for_clients(text, folder)}


def import_model(plan: dict[str, Any]) -> types.ModuleType:
    if plan["built_in"]:
        return importlib.import_module(plan["built_in"])
    file = plan["args"]["model_source"]
    folder = os.path.dirname(file)
    sys.path += [folder, plan["args"]["model_repository"]]
    # As in Triton, its folder is a package named after the version, so relative imports work.
    package = types.ModuleType(plan["args"]["model_version"])
    package.__path__ = [folder]
    sys.modules[package.__name__] = package
    stem = os.path.basename(file).partition(".")[0]
    spec = importlib.util.spec_from_file_location(f"{package.__name__}.{stem}", file)
    if spec is None or spec.loader is None:
        raise MisuseError(f'{file} does not end in ".py"')
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Instance:
    def __init__(self, plan: dict[str, Any], channel: Channel) -> None:
        # Only now, so that an environment with no numpy is reported like any other mistake.
        import triton_python_backend_utils as utils

        # Some models take its classes from where Triton defines them.
        sys.modules["c_python_backend_utils"] = utils
        self._utils = utils
        self._channel = channel
        self._loop: Any = None
        args = plan["args"]
        self._folder = args["model_repository"]
        utils.model_dir = os.path.dirname(args["model_source"])
        kind = getattr(import_model(plan), "TritonPythonModel", None)
        if not hasattr(kind, "execute"):
            raise MisuseError("it has no class TritonPythonModel with an execute() method")
        assert kind is not None
        config = utils.ModelConfig(args["model_config"])
        if hasattr(kind, "auto_complete_config"):
            config = kind.auto_complete_config(config)
            if not isinstance(config, utils.ModelConfig):
                raise MisuseError("auto_complete_config() must return the config that it is given")
        self.config = config.as_dict()
        if utils.using_decoupled_model_transaction_policy(self.config):
            raise MisuseError("it is a decoupled model, and Rateio does not serve those")
        self._outputs = [output["name"] for output in self.config["output"]]
        self._model = kind()
        if hasattr(self._model, "initialize"):
            self._model.initialize({**args, "model_config": json.dumps(self.config)})

    def run(self, members: list[Any], data: bytearray) -> tuple[object, list[memoryview]]:
        requests = self._unpack(members, data)
        # A copy, which the model may use up.
        responses = self._model.execute(requests[:])
        if isinstance(responses, types.CoroutineType):
            responses = self._await(responses)
        if responses is None and all(request.sender for request in requests):
            responses = [None] * len(requests)
        if not isinstance(responses, list):
            raise MisuseError(
                f"execute() must return a list of InferenceResponse, not {type(responses).__name__}"
            )
        if len(responses) != len(requests):
            raise MisuseError(
                f"execute() returned {len(responses)} responses for {len(requests)} requests"
            )
        tensors: list[memoryview] = []
        return [self._pack(*pair, tensors) for pair in zip(requests, responses)], tensors

    def finalize(self) -> None:
        if hasattr(self._model, "finalize"):
            self._model.finalize()

    def _unpack(self, members: list[Any], data: bytearray) -> list[InferenceRequest]:
        requests = []
        offset = 0
        for request_id, parameters, timeout, outputs, specs in members:
            inputs = []
            for name, code, shape, size in specs:
                inputs.append(self._utils.Tensor.from_wire(name, code, shape, data, offset))
                offset += aligned(size)
            request = self._utils.InferenceRequest(
                request_id,
                0,
                inputs,
                outputs or self._outputs[:],
                timeout=timeout,
                parameters=parameters,
            )
            request.check_cancelled = self._channel.has_news
            requests.append(request)
        return requests

    def _pack(self, request: InferenceRequest, response: Any, tensors: list[memoryview]) -> object:
        if response is None and request.sender:
            response = self._sent_by(request.sender)
        if not isinstance(response, self._utils.InferenceResponse):
            kind = type(response).__name__
            return {"error": f"execute() returned {kind} in place of an InferenceResponse"}
        error = response.error()
        if error is not None:
            return {"error": for_clients(error.message(), self._folder), "code": int(error.code())}
        specs = []
        wanted = request.requested_output_names()
        for tensor in response.output_tensors():
            if tensor.name() in wanted:
                tensors.append(tensor.to_wire())
                specs.append(
                    [tensor.name(), tensor.triton_dtype(), tensor.shape(), len(tensors[-1])]
                )
        return specs

    def _sent_by(self, sender: ResponseSender) -> object:
        """It may come from a thread or a task that execute() left behind."""
        while not sender.has_sent.is_set() and not self._channel.has_news():
            if self._loop is None:
                sender.has_sent.wait(0.02)
            else:
                self._await(importlib.import_module("asyncio").sleep(0.001))
        return sender.response

    def _await(self, coroutine: Any) -> Any:
        if self._loop is None:
            self._loop = importlib.import_module("asyncio").new_event_loop()
        return self._loop.run_until_complete(coroutine)


def prepare_process() -> None:
    # A service manager sends these to every process, and the server still has requests to finish.
    # They are handled rather than ignored, which the model's own children would inherit.
    endings = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

    def handle(handler: Any) -> None:
        for number in endings:
            signal.signal(number, handler)

    handle(lambda *_: None)
    # As in Triton, since code that came from a script often parses it.
    sys.argv = [""]
    os.register_at_fork(after_in_child=lambda: handle(signal.SIG_DFL))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)


def serve(plan: dict[str, Any]) -> None:
    channel = Channel()
    folder = plan["args"]["model_repository"]
    try:
        instance = Instance(plan, channel)
        channel.send(instance.config, [])
    except BaseException as error:
        reply = explain(error, folder)
        if isinstance(error, ModuleNotFoundError):
            reply["missing"] = True
        channel.send(reply, [])
        return
    while (message := channel.receive()) is not None:
        # Word that a run is cancelled may come after its end.
        if message[0] is None:
            continue
        try:
            channel.send(*instance.run(*message))
        except BaseException as error:
            channel.send(explain(error, folder), [])
        del message
    try:
        instance.finalize()
    except BaseException as error:
        explain(error, folder)


def main(plan: str) -> None:
    prepare_process()
    serve(json.loads(plan))
    sys.stdout.flush()
    sys.stderr.flush()
    # Without waiting for the model's threads.
    os._exit(0)
