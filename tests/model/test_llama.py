"""The model garbles values, so these tests assert only structure."""

import json

import anthropic
import openai

PROMPT = 'Call the tool get_invoice with id "INV-2291". Answer with <tool_call>.'
MESSAGES = [{"role": "user", "content": PROMPT}]
TOOL = {"name": "get_invoice", "description": "Look up an invoice."}
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}


def connect_openai(llama):
    return openai.AsyncOpenAI(base_url=llama.env["OPENAI_BASE_URL"], api_key="unused")


def assert_one_call(names, fragments):
    assert names == ["get_invoice"]
    assert len(fragments) > 1
    assert isinstance(json.loads("".join(fragments))["id"], str)


async def test_the_model_calls_a_tool_in_messages(llama):
    tools = [TOOL | {"input_schema": SCHEMA}]
    async with anthropic.AsyncAnthropic(base_url=llama.url, api_key="unused") as sdk:
        stream = await sdk.messages.create(
            model=llama.model, max_tokens=96, messages=MESSAGES, tools=tools, stream=True
        )
        events = [event async for event in stream]
    blocks = [event.content_block for event in events if event.type == "content_block_start"]
    deltas = [event.delta for event in events if event.type == "content_block_delta"]
    assert_one_call(
        [block.name for block in blocks if block.type == "tool_use"],
        [delta.partial_json for delta in deltas if delta.type == "input_json_delta"],
    )
    assert events[-2].delta.stop_reason == "tool_use"


async def test_the_model_calls_a_tool_in_responses(llama):
    tools = [TOOL | {"type": "function", "parameters": SCHEMA}]
    async with connect_openai(llama) as sdk:
        stream = await sdk.responses.create(
            model=llama.model, input=MESSAGES, tools=tools, stream=True
        )
        events = [event async for event in stream]
    assert events[-1].type == "response.completed"
    assert_one_call(
        [item.name for item in events[-1].response.output if item.type == "function_call"],
        [event.delta for event in events if event.type == "response.function_call_arguments.delta"],
    )


async def test_the_model_calls_a_tool_in_chat_completions(llama):
    tools = [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]
    async with connect_openai(llama) as sdk:
        stream = await sdk.chat.completions.create(
            model=llama.model, messages=MESSAGES, tools=tools, stream=True
        )
        choices = [choice async for chunk in stream for choice in chunk.choices]
    calls = [call.function for choice in choices for call in choice.delta.tool_calls or []]
    assert_one_call(
        [call.name for call in calls if call.name], [call.arguments or "" for call in calls]
    )
    assert choices[-1].finish_reason == "tool_calls"
