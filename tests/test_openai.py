"""OpenAI's client and LangChain, on a real model."""

import json
from typing import Literal

import openai
import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field

from harness.llama_server import llama_server
from harness.server import Server, write_config
from harness.tenants import tenants
from harness.waiting import PATIENCE

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
WEATHER = "What is the weather in Paris?"
GREEDY = {"model": "chat", "temperature": 0}

# The client marks its call to /v1/completions so.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


class Weather(BaseModel):
    """Gets the weather."""

    city: Literal["Paris", "Rome"]


class Capital(BaseModel):
    """A country's capital."""

    city: str = Field(max_length=12)
    is_large: bool


@pytest.fixture(scope="module")
def server(tmp_path_factory, chat_model):
    folder = tmp_path_factory.mktemp("openai")
    served = {"chat": {"path": chat_model, "context": 1024}}
    config = write_config(folder, models=served, tenants=tenants(app={}, fresh={}))
    with Server(folder, "--config", config) as running:
        yield running


def connect(server, key="app"):
    url = f"http://127.0.0.1:{server.http}/v1"
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=PATIENCE)


@pytest.fixture(scope="module")
def client(server):
    with connect(server) as made:
        yield made


@pytest.fixture(scope="module")
def langchain(client):
    url = str(client.base_url)
    return ChatOpenAI(base_url=url, api_key="app", max_retries=0, max_tokens=128, **GREEDY)


def chat(client, streamed, **parameters):
    """The completion, as the client's own helpers put it together and parse it."""
    parameters = {"max_completion_tokens": 128, **GREEDY, **parameters}
    if not streamed:
        return client.chat.completions.parse(**parameters)
    options = {"include_usage": True}
    with client.chat.completions.stream(stream_options=options, **parameters) as stream:
        return stream.get_final_completion()


@both_ways
def test_a_question_gets_its_answer_and_usage(client, streamed):
    completion = chat(client, streamed, messages=QUESTION)
    (choice,) = completion.choices
    assert "Paris" in choice.message.content
    assert (choice.message.role, choice.finish_reason) == ("assistant", "stop")
    usage = completion.usage
    assert usage.prompt_tokens > usage.completion_tokens > 0
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens


@both_ways
def test_a_stop_string_of_several_tokens_ends_the_text_and_is_left_out(client, streamed):
    parameters = {"prompt": "1, 2, 3, 4,", "stop": ["7, 8"], **GREEDY}
    reply = client.completions.create(stream=streamed, **parameters)
    choices = [part.choices[0] for part in (reply if streamed else [reply])]
    assert "".join(choice.text for choice in choices) == " 5, 6, "
    assert choices[-1].finish_reason == "stop"


@both_ways
def test_an_answer_is_held_to_its_schema(client, streamed):
    completion = chat(client, streamed, messages=QUESTION, response_format=Capital)
    assert isinstance(completion.choices[0].message.parsed, Capital)


@both_ways
def test_a_tool_is_called_and_its_result_is_taken_back(client, streamed):
    messages = [{"role": "user", "content": WEATHER}]
    tools = [openai.pydantic_function_tool(Weather)]
    choosing = {"tool_choice": "required", "parallel_tool_calls": False}
    (choice,) = chat(client, streamed, messages=messages, tools=tools, **choosing).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "Weather")
    assert isinstance(call.function.parsed_arguments, Weather)
    assert call.id.startswith("call_")
    assert not choice.message.content

    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "sunny"}]
    reply = client.chat.completions.create(
        messages=messages, tools=tools, tool_choice="none", max_tokens=4, **GREEDY
    )
    assert reply.choices[0].message.content
    assert reply.choices[0].message.tool_calls is None


def test_a_model_that_is_free_to_choose_calls_a_tool(client):
    # So small a model needs an example.
    function = {"name": "Weather", "arguments": '{"city": "Rome"}'}
    messages = [
        {"role": "user", "content": "What is the weather in Rome?"},
        {
            "role": "assistant",
            "tool_calls": [{"id": "1", "type": "function", "function": function}],
        },
        {"role": "user", "content": WEATHER},
    ]
    tools = [openai.pydantic_function_tool(Weather)]
    (choice,) = chat(client, True, messages=messages, tools=tools).choices
    assert choice.finish_reason == "tool_calls"
    assert choice.message.tool_calls[0].function.parsed_arguments == Weather(city="Paris")


@both_ways
def test_langchain_binds_tools(langchain, streamed):
    bound = langchain.bind_tools([Weather], tool_choice="Weather")
    if streamed:
        first, *rest = bound.stream(WEATHER)
        message = sum(rest, first)
        assert sum(bool(chunk.tool_call_chunks) for chunk in [first, *rest]) > 2
    else:
        message = bound.invoke(WEATHER)
    (call,) = message.tool_calls
    assert call["name"] == "Weather"
    Weather.model_validate(call["args"])

    history = [HumanMessage(WEATHER), message, ToolMessage("sunny", tool_call_id=call["id"])]
    after = langchain.bind_tools([Weather]).invoke(history, max_tokens=2)
    assert after.usage_metadata["output_tokens"] == 2
    assert after.usage_metadata["input_token_details"]["cache_read"] > 0


@both_ways
@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_langchain_gets_structured_output(langchain, method, streamed):
    structured = langchain.with_structured_output(Weather, method=method)
    answer = list(structured.stream(WEATHER))[-1] if streamed else structured.invoke(WEATHER)
    assert isinstance(answer, Weather)


def test_json_mode_gives_an_object(client):
    messages = [{"role": "user", "content": 'Repeat this JSON: {"city": "Paris"}'}]
    completion = chat(client, False, messages=messages, response_format={"type": "json_object"})
    assert isinstance(json.loads(completion.choices[0].message.content), dict)


def test_greedy_output_is_that_of_llama_server(server, chat_model, tmp_path_factory):
    conversation = [
        {"role": "system", "content": "Answer in full sentences."},
        {"role": "user", "content": "Olá! Name a river."},
        {"role": "assistant", "content": "The Tagus."},
        {"role": "user", "content": "Why is the sea salty?"},
    ]
    cases = {
        "/v1/chat/completions": {"messages": conversation},
        "/v1/completions": {"prompt": "def fibonacci(n):\n"},
    }

    def gist(reply):
        (choice,) = reply["choices"]
        text = choice["message"]["content"] if "message" in choice else choice["text"]
        counts = [reply["usage"][name] for name in ["prompt_tokens", "completion_tokens"]]
        return text, choice["finish_reason"], counts

    with llama_server(tmp_path_factory.mktemp("peer"), chat_model) as peer:
        for path, prompt in cases.items():
            body = {"max_tokens": 32, **GREEDY, **prompt}
            # A tenant with nothing cached, since a reused prefix changes the rounding.
            ours = server.post(path, json.dumps(body), key="fresh").json()
            assert gist(ours) == gist(peer.post(path, json=body).json())
