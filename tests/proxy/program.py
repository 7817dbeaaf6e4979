"""A program with its own loop, as tests play one."""

import asyncio
import contextlib
import json

import aiohttp

from tests.runs.talk import PATIENCE
from turnlog.errors import NotFound
from turnlog.testing import Call, Reply, Thinking

KEY = "sk-the-callers-own-key-0123456789"
PATHS = {
    "anthropic": "/proxy/anthropic/v1/messages",
    "openai": "/proxy/openai/v1/responses",
    "openai-chat": "/proxy/openai/v1/chat/completions",
}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(64))


def invoices(request):
    if request.results:
        return Reply("INV-1 is paid.")
    lookups = (Call("get_invoice", {"id": id}) for id in ("INV-1", "INV-2"))
    return Reply(Thinking("Two lookups."), "Let me check.", *lookups)


def shown(view):
    """The transcript, with a card as its state and its outcome."""
    return [
        (block.state, block.result or block.error or block.reason)
        if block.kind == "call"
        else block.text
        for block in view.transcript
        if block.kind in ("text", "call")
    ]


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def called(format, *ids):
    if format == "anthropic":
        uses = [{"type": "tool_use", "id": id, "name": "look", "input": {}} for id in ids]
        return [assistant(uses)]
    function = {"name": "look", "arguments": "{}"}
    if format == "openai":
        return [{"type": "function_call", "call_id": id, **function} for id in ids]
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return [assistant(None) | {"tool_calls": calls}]


def result(format, id, text):
    if format == "anthropic":
        return user([{"type": "tool_result", "tool_use_id": id, "content": text}])
    if format == "openai":
        return {"type": "function_call_output", "call_id": id, "output": text}
    return {"role": "tool", "tool_call_id": id, "content": text}


class Program:
    def __init__(self, url, token, operator, id, format="anthropic"):
        self.url, self.operator, self.id, self.format = url, operator, id, format
        self.ours = {"X-Turnlog-Token": token, "X-Turnlog-Conversation": id}
        self.headers = self.ours | {"authorization": f"Bearer {KEY}"}

    @classmethod
    def of(cls, app, id, format="anthropic", subject="user"):
        return cls(app.url, app.token(subject), app.operator, id, format)

    def body(self, messages, **fields):
        key = "input" if self.format == "openai" else "messages"
        return json.dumps({"model": "m", key: messages, "max_tokens": 99, "stream": True} | fields)

    @contextlib.asynccontextmanager
    async def open(self, data, headers=None):
        async with (
            aiohttp.ClientSession(auto_decompress=False) as session,
            session.post(
                self.url + PATHS[self.format], data=data, headers=self.headers | (headers or {})
            ) as response,
        ):
            yield response

    async def ask(self, *messages, status=200, **fields):
        async with self.open(self.body(messages, **fields)) as response:
            answer = await response.read()
            assert response.status == status, answer
            return answer

    async def until(self, condition):
        view = None
        try:
            async with asyncio.timeout(PATIENCE):
                while True:
                    with contextlib.suppress(NotFound):
                        if condition(view := await self.operator.view(self.id)):
                            return view
                    await asyncio.sleep(0.02)
        except TimeoutError:
            raise AssertionError(view and (shown(view), view.runs)) from None

    async def recorded(self, answers):
        """The view, once that many of the model's turns have ended."""
        return await self.until(
            lambda view: (
                sum(t.role == "assistant" and bool(t.ended_at) for t in view.turns) >= answers
            )
        )
