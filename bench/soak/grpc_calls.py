"""The soak's gRPC client, on the library and the messages that Triton's client uses."""

import asyncio
from collections.abc import Sequence
from typing import Any

import grpc
import numpy as np
from tritonclient.grpc import service_pb2, service_pb2_grpc

from server import HOST
from soak.messages import Ask, refusal, wrong
from soak.record import Answer


def _encode(ask: Ask) -> Any:
    x = ask.tensor()
    return service_pb2.ModelInferRequest(
        model_name=ask.route.model,
        id=str(ask.number),
        inputs=[{"name": ask.input_name, "datatype": ask.datatype, "shape": x.shape}],
        outputs=[{"name": "y"}],
        raw_input_contents=[x.tobytes()],
        parameters={name: {"int64_param": value} for name, value in ask.parameters.items()},
    )


def _judge(ask: Ask, response: Any) -> Answer:
    try:
        (output,), (raw,) = response.outputs, response.raw_output_contents
        return ask.judge_tensor(response.id, np.frombuffer(raw, np.float32).reshape(output.shape))
    except ValueError as error:
        return wrong(f"{error!r} in {response}")


def _key(ask: Ask) -> list[tuple[str, str]]:
    return [("authorization", f"Bearer {ask.route.tenant}")]


class Channel:
    def __init__(self, port: int):
        # A retry would hide a lost request.
        options = [("grpc.enable_retries", 0), ("grpc.enable_http_proxy", 0)]
        self._channel = grpc.aio.insecure_channel(f"{HOST}:{port}", options)
        self._stub = service_pb2_grpc.GRPCInferenceServiceStub(self._channel)

    async def close(self) -> None:
        await self._channel.close()

    async def call(self, ask: Ask) -> Answer:
        try:
            return _judge(ask, await self._stub.ModelInfer(_encode(ask), metadata=_key(ask)))
        except grpc.aio.AioRpcError as error:
            return refusal(error.details(), error.code().name)

    async def stream(self, asks: Sequence[Ask], answers: dict[str, list[Answer]]) -> None:
        """Sends one tenant's requests in one call, and files each answer under its id."""
        by_id = {str(ask.number): ask for ask in asks}
        try:
            call = self._stub.ModelStreamInfer(map(_encode, asks), metadata=_key(asks[0]))
            async for each in call:
                given = each.infer_response.id
                if each.error_message or given not in by_id:
                    answer = refusal(each.error_message, None)
                else:
                    answer = _judge(by_id[given], each.infer_response)
                answers.setdefault(given, []).append(answer)
        except grpc.aio.AioRpcError as error:
            answers["the end"] = [wrong(f"{error.code().name}: {error.details()}")]

    async def abandon(self, ask: Ask, seconds: float, as_stream: bool) -> None:
        if as_stream:
            call = self._stub.ModelStreamInfer(iter([_encode(ask)]), metadata=_key(ask))
        else:
            call = self._stub.ModelInfer(_encode(ask), metadata=_key(ask))
        await asyncio.sleep(seconds)
        call.cancel()
