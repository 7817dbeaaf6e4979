"""Messages in the GenAI conventions' form, for when content is asked for."""

from collections.abc import Collection, Sequence
from typing import Any

from turnlog.core.items import Block, Call
from turnlog.core.jsontext import dumps


class Content:
    """Each piece is cut by itself, so that the JSON around it stays whole."""

    def __init__(self, limit: int, private: Collection[str]) -> None:
        self._limit, self._private = limit, private

    def _cut(self, value: Any) -> Any:
        text = value if isinstance(value, str) else dumps(value)
        return value if len(text) <= self._limit else text[: self._limit]

    def _of(self, call: Call, value: Any) -> Any:
        return None if call.name in self._private else self._cut(value)

    def _part(self, block: Block) -> dict[str, Any]:
        if not isinstance(block, Call):
            return {"type": "text", "content": self._cut(block.text)}
        named = {"id": block.provider_id, "name": self._cut(block.name)}
        return {"type": "tool_call", **named, "arguments": self._of(block, block.asked)}

    def _parts(self, blocks: Sequence[Block]) -> list[dict[str, Any]]:
        return [self._part(block) for block in blocks if block.kind in ("text", "call")]

    def output(self, blocks: Sequence[Block], finish_reason: str) -> dict[str, str]:
        message = {"role": "assistant", "parts": self._parts(blocks)}
        return {"gen_ai.output.messages": dumps([message | {"finish_reason": finish_reason}])}

    def input(self, role: str, blocks: Sequence[Block]) -> dict[str, str]:
        """What a turn gives the model that is new: a user's message, or its calls' results."""
        if role == "user":
            parts = self._parts(blocks)
        else:
            parts = [
                {"type": "tool_call_response", "id": call.provider_id, "response": self._told(call)}
                for call in blocks
                if isinstance(call, Call)
            ]
        message = {"role": "user" if role == "user" else "tool", "parts": parts}
        return {"gen_ai.input.messages": dumps([message])} if parts else {}

    def _told(self, call: Call) -> Any:
        return self._of(
            call, call.result if call.state == "succeeded" else call.error or call.reason
        )

    def call(self, call: Call, succeeded: bool) -> dict[str, str]:
        given = {"arguments": call.args, "result": call.result if succeeded else None}
        return {
            f"gen_ai.tool.call.{name}": shown if isinstance(shown, str) else dumps(shown)
            for name, value in given.items()
            if (shown := self._of(call, value)) is not None
        }
