"""official_client.py PROVIDER URL KEY, with our two requests of a conversation on standard input.

Holds the same conversation through the vendor's client, with its strict checks of the server's
events. Fails unless our requests fit the client's types and we send back what it would.
"""

import gc
import json
import sys
import warnings
from collections.abc import Iterator

import pydantic

gc.disable()  # It would search the clients' thousands of classes again and again.
provider, url, key = sys.argv[1:]
first, second = json.load(sys.stdin)
warnings.simplefilter("ignore")


def exhausted(value):
    """pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {name: exhausted(item) for name, item in value.items()}
    if isinstance(value, list | Iterator):
        return [exhausted(item) for item in value]
    return value


def require_fit(params):
    adapter = pydantic.TypeAdapter(params)
    for body in first, second:
        # A field that the types do not know is dropped, and so differs.
        checked = exhausted(adapter.validate_python(body))
        assert checked == body, (checked, body)


def without_stream(body):
    return {name: value for name, value in body.items() if name != "stream"}


def messages():
    import anthropic
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    require_fit(MessageCreateParamsStreaming)
    client = anthropic.Anthropic(base_url=url, api_key=key, _strict_response_validation=True)

    def ask(body):
        with client.messages.stream(**without_stream(body)) as stream:
            return stream.get_final_message()

    reply = ask(first)
    assert reply.stop_reason == "tool_use"
    content = [block.model_dump(exclude_none=True) for block in reply.content]
    assert content == second["messages"][1]["content"], content
    return ask(second).content[-1].text


def openai_client():
    import openai

    return openai.OpenAI(base_url=url + "/v1", api_key=key, _strict_response_validation=True)


def responses():
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    require_fit(ResponseCreateParamsStreaming)

    def ask(body):
        with openai_client().responses.stream(**without_stream(body)) as stream:
            return stream.get_final_response()

    items = [item.model_dump(exclude_none=True) for item in ask(first).output]
    assert items == second["input"][2 : 2 + len(items)], items
    return ask(second).output_text


def chat():
    from openai.lib.streaming.chat import ChatCompletionStreamState
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    def ask(body):
        state = ChatCompletionStreamState()
        for chunk in openai_client().chat.completions.create(**body):
            state.handle_chunk(chunk)
        return state.get_final_completion().choices[0].message

    message = ask(first).model_dump(exclude_none=True)
    for call in message["tool_calls"]:
        del call["index"]
    assert message == second["messages"][2], message
    text = ask(second).content
    # Other vendors' field, which goes back only to a server that sent it.
    del second["messages"][2]["reasoning_content"]
    require_fit(CompletionCreateParamsStreaming)
    return text


print({"anthropic": messages, "responses": responses, "openai": chat}[provider]())
