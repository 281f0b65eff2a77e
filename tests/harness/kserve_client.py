"""Calls a server through KServe's own client, and prints what it got as JSON.

A program of its own, since that package has its own versions of others, and declares the same
protobuf messages as tritonclient. Its arguments are the HTTP port, the gRPC port and a key.
"""

import asyncio
import json
import sys

import grpc
import httpx
import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig


def request(model, array, datatype, binary):
    tensor = InferInput("x", list(array.shape), datatype)
    tensor.set_data_from_numpy(array, binary_data=binary)
    parameters = {"binary_data_output": binary}
    return InferRequest(model, [tensor], request_id="mine", parameters=parameters)


async def survey(client, infer, *url, **options):
    found = {
        "live": await client.is_server_live(*url, **options),
        "ready": await client.is_server_ready(*url, **options),
        "models": [await client.is_model_ready(*url, m, **options) for m in ["double", "absent"]],
        "answers": [],
    }
    numbers, words = np.array([[1, 2.5]], np.float32), np.array([["né", "b"]], object)
    for binary in [False, True]:
        for given in [("double", numbers, "FP32"), ("words", words, "BYTES")]:
            answer = await infer(request(*given, binary))
            (row,) = answer.get_output_by_name("y").as_numpy().tolist()
            found["answers"].append(
                [answer.id, *(each.decode() if isinstance(each, bytes) else each for each in row)]
            )
    try:
        await infer(request("absent", numbers, "FP32", binary=False))
    except (grpc.RpcError, httpx.HTTPStatusError) as error:
        found["error"] = str(error)
    return found


async def main(http_port, grpc_port, key):
    url, headers = f"http://127.0.0.1:{http_port}", [("authorization", f"Bearer {key}")]
    async with (
        InferenceRESTClient(RESTConfig(protocol="v2")) as rest,
        InferenceGRPCClient(f"127.0.0.1:{grpc_port}") as rpc,
    ):

        def post(sent):
            return rest.infer(url, sent, sent.model_name, dict(headers))

        return [
            await survey(rest, post, url, headers=dict(headers)),
            await survey(rpc, lambda sent: rpc.infer(sent, headers=headers), headers=headers),
        ]


if __name__ == "__main__":
    print(json.dumps(asyncio.run(main(*sys.argv[1:]))))
