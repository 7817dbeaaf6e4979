"""The official SDKs, each behind the same few methods."""

import json
from types import SimpleNamespace

import anthropic
import openai

SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}}
QUESTION = {"role": "user", "content": "Is it paid?"}


class Client:
    def __init__(self, provider):
        self.sdk = self.connect(provider.env)

    def connect(self, env):
        return openai.AsyncOpenAI(
            base_url=env["OPENAI_BASE_URL"], api_key=env["OPENAI_API_KEY"], max_retries=0
        )

    def open(self, history=(QUESTION,), model="m", **options):
        """The response, unparsed."""
        create = self.endpoint.with_streaming_response.create
        return create(**self.body(list(history), model), stream=True, **options)

    async def frames(self, *args, **options):
        async with self.open(*args, **options) as response:
            lines = (await response.read()).decode().splitlines()
        return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]

    async def ask(self, history=(QUESTION,), model="m"):
        """What the SDK's accumulator makes of the response."""
        async with self.endpoint.stream(**self.body(list(history), model)) as stream:
            return SimpleNamespace(**await self.accumulate(stream))


class Messages(Client):
    format = "anthropic"
    module = anthropic
    endpoint = property(lambda self: self.sdk.messages)

    def connect(self, env):
        return anthropic.AsyncAnthropic(
            base_url=env["ANTHROPIC_BASE_URL"], api_key=env["ANTHROPIC_API_KEY"], max_retries=0
        )

    def body(self, history, model):
        tools = [{"name": "get_invoice", "input_schema": SCHEMA}]
        fields = {"system": "Be brief.", "max_tokens": 99}
        return {"model": model, "messages": history, "tools": tools, **fields}

    async def accumulate(self, stream):
        message = await stream.get_final_message()
        blocks = [block.to_dict(exclude_none=True) for block in message.content]
        return {
            "text": "".join(block.get("text", "") for block in blocks),
            "thinking": "".join(block.get("thinking", "") for block in blocks),
            "calls": [(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"],
            "usage": (message.usage.input_tokens, message.usage.output_tokens),
            "items": [{"role": "assistant", "content": blocks}],
        }

    def call(self, id, args):
        block = {"type": "tool_use", "id": id, "name": "get_invoice", "input": args}
        return {"role": "assistant", "content": [block]}

    def result(self, id, text="paid"):
        block = {"type": "tool_result", "tool_use_id": id, "content": text}
        return {"role": "user", "content": [block]}


class Responses(Client):
    format = "openai"
    module = openai
    endpoint = property(lambda self: self.sdk.responses)

    def body(self, history, model):
        tools = [{"type": "function", "name": "get_invoice", "parameters": SCHEMA}]
        return {"model": model, "input": history, "tools": tools, "instructions": "Be brief."}

    async def accumulate(self, stream):
        response = await stream.get_final_response()
        items = [item.to_dict(exclude_none=True) for item in response.output]
        return {
            "text": response.output_text,
            "thinking": "".join(part["text"] for item in items for part in item.get("summary", [])),
            "calls": [
                (item["call_id"], item["name"], json.loads(item["arguments"]))
                for item in items
                if item["type"] == "function_call"
            ],
            "usage": (response.usage.input_tokens, response.usage.output_tokens),
            "items": items,
        }

    def call(self, id, args):
        text = json.dumps(args) if isinstance(args, dict) else args
        return {"type": "function_call", "call_id": id, "name": "get_invoice", "arguments": text}

    def result(self, id, text="paid"):
        return {"type": "function_call_output", "call_id": id, "output": text}


class Chat(Client):
    format = "openai-chat"
    module = openai
    endpoint = property(lambda self: self.sdk.chat.completions)

    def body(self, history, model):
        function = {"name": "get_invoice", "parameters": SCHEMA, "strict": True}
        return {
            "model": model,
            "messages": [{"role": "system", "content": "Be brief."}, *history],
            "tools": [{"type": "function", "function": function}],
            "stream_options": {"include_usage": True},
        }

    async def accumulate(self, stream):
        completion = await stream.get_final_completion()
        message = completion.choices[0].message.to_dict(exclude_none=True)
        calls = message.get("tool_calls", [])
        for call in calls:
            call.pop("index", None)
        return {
            "text": message["content"],
            "thinking": message.get("reasoning", ""),
            "calls": [
                (call["id"], call["function"]["name"], call["function"].pop("parsed_arguments"))
                for call in calls
            ],
            "usage": (completion.usage.prompt_tokens, completion.usage.completion_tokens),
            "items": [message],
        }

    def call(self, id, args):
        text = json.dumps(args) if isinstance(args, dict) else args
        function = {"name": "get_invoice", "arguments": text}
        call = {"id": id, "type": "function", "function": function}
        return {"role": "assistant", "tool_calls": [call]}

    def result(self, id, text="paid"):
        return {"role": "tool", "tool_call_id": id, "content": text}


CLIENTS = {client.format: client for client in (Messages, Responses, Chat)}
