"""The harness alone: viewers that read the provider directly, with no subject."""

import re
from urllib.parse import urlsplit

from bench.connections import Pool
from bench.measures import OnText, Subject

_WORD = re.compile(rb'"text":"(\d+ )"')
_MESSAGES = [{"role": "user"}, {"tool_use_id": "toolu_" + "0" * 20}]


class Bare(Subject):
    def __init__(self, provider: str) -> None:
        self.provider, self.http = provider, Pool(urlsplit(provider).port, "none")

    async def run(self, conversation: str, on_text: OnText) -> None:
        rest = b""

        def consume(data: bytes) -> None:
            nonlocal rest
            frames, _, rest = (rest + data).rpartition(b"\n\n")
            for word in _WORD.findall(frames):
                on_text(word.decode())

        for message in _MESSAGES:
            await self.http.stream("/paced/v1/messages", {"messages": [message]}, consume)

    async def approve(self, conversation: str, on_text: OnText) -> None:
        raise TypeError("The provider alone has no approvals.")

    def forget(self, conversation: str) -> None:
        """Nothing is held."""

    async def settle(self) -> None:
        """Nothing is stored."""

    def cpu_seconds(self) -> dict[str, float]:
        return {}

    async def written_bytes(self) -> dict[str, int]:
        return {}
