"""A server with OpenAI's API, whose tokens and delays a test decides."""

import json
import time
from collections.abc import Iterator

from harness.fake_kserve import METADATA, FakeKserve, Handler

# How it counts a prompt.
TEMPLATE_TOKENS = 9
TOKENS_A_WORD = 2
DONE = b"data: [DONE]\n\n"


def texts_of(request):
    if "messages" in request:
        return [message["content"] for message in request["messages"]]
    return request.get("input") or [request["prompt"]]


def prompt_tokens(request):
    words = sum(len(text.split()) for text in texts_of(request))
    return TOKENS_A_WORD * words + (TEMPLATE_TOKENS if "messages" in request else 0)


def event(**members):
    return b"data: %s\r\n\r\n" % json.dumps(members).encode()


def token(call, text="a", finish=None):
    content = {"delta": {"content": text}} if "messages" in call.request else {"text": text}
    return event(choices=[{"index": 0, "finish_reason": finish, **content}])


def usual(call, first=0.0, gap=0.0):
    """A whole answer, with `first` seconds before its first token and `gap` before each next."""
    usage = {"prompt_tokens": prompt_tokens(call.request)}
    if call.path == "/v1/embeddings":
        return 200, {"data": [{"embedding": [0.6, 0.8]}], "usage": usage}

    def events():
        yield token(call, "") + b": still here\r\n\r\n"
        for index in range(call.request["max_tokens"]):
            time.sleep(gap if index else first)
            whole = token(call)
            yield from (whole[:9], whole[9:])
        yield token(call, "", "length")
        yield event(choices=[], usage=usage | {"completion_tokens": call.request["max_tokens"]})
        yield DONE

    return events()


class _Handler(Handler):
    def do_GET(self):  # noqa: N802
        replies = {f"/v2/models/{name}": METADATA for name in ["m", "embed"]}
        replies["/v1/models"] = {"data": [{"id": "llm"}]}
        self.reply(200 if self.path in replies else 404, replies.get(self.path, {}))

    def send_answer(self, answer):
        if not isinstance(answer, Iterator):
            super().send_answer(answer)
            return
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for chunk in answer:
            if chunk is None:
                self.close_connection = True
                return
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")


class FakeOpenai(FakeKserve):
    """Has the language model "llm", beside "m" and "embed" for KServe.

    `answer(call)` may also give an iterator of chunks, in which None hangs up.
    """

    handler = _Handler

    def __init__(self, answer=usual):
        super().__init__(lambda _, call: answer(call) if call.path.startswith("/v1/") else None)
