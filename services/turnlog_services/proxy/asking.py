"""Writing a request: what its history adds to the conversation, and the start of its turn."""

import asyncio
from functools import partial
from typing import NamedTuple

from turnlog.app import prices
from turnlog.core import events as e
from turnlog.core import jsontext, proxied, resent
from turnlog.core.address import Address
from turnlog.core.conversation import Conversation
from turnlog.core.exchanges import Exchange
from turnlog.core.request import Request, difference_from_all, last_request
from turnlog.errors import Conflict, Invalid
from turnlog.live.replica import Replica
from turnlog.providers.histories import key_of, read_history
from turnlog.providers.values import mapping, mappings, string
from turnlog.settings import Settings
from turnlog_services.proxy.answer import PATIENCE, WRITER

_AGENT = "proxy"
_MAX_MODEL_NAME = 200


class Caller(NamedTuple):
    user: e.User
    address: Address
    format: e.Format
    upstream: str
    traceparent: str | None

    @property
    def line(self) -> tuple[Address, str]:
        """Where its tapes wait. A stranger's must not hold up those of the conversation's user."""
        return self.address, self.user.subject


class _Busy(Conflict):
    """Another gateway is recording a turn."""


class Asking:
    def __init__(
        self, replica: Replica, caller: Caller, body: bytes, worker: str, settings: Settings
    ) -> None:
        self._replica, self._caller, self._settings = replica, caller, settings
        key = key_of(caller.format)
        try:
            fields = mapping(jsontext.loads(body))
        except ValueError as error:
            raise Invalid(f"The request is not JSON: {error}.") from None
        if not fields:
            raise Invalid("The request is not a JSON object with fields.")
        try:
            self._request = Request.cut(body, key)
        except ValueError:
            # It holds half a surrogate pair, which no store takes.
            self._request = Request.cut(jsontext.dumps(fields).encode(), key)
        self._exchanges = read_history(caller.format, fields.get(key))
        opening = next(iter(mappings(fields.get(key))), {})
        self._instructed = opening.get("role") in ("system", "developer")
        self._previous = string(fields.get("previous_response_id"))
        self._continues = bool(self._previous or fields.get("conversation"))
        self._model = string(fields.get("model"))[:_MAX_MODEL_NAME]
        self._started = partial(e.TurnStarted, attempt=1, worker=worker, format=caller.format)
        self._message = e.MessageReceived(
            0, "", _AGENT, caller.user, max_turns=0, traceparent=caller.traceparent
        )
        self._turn = 0

    async def write(self) -> int:
        """Returns the turn that is open for the answer."""
        replica = self._replica
        while True:
            await replica.sync()
            proxied.require_recorder(replica.conversation, self._caller.user)
            try:
                return await self._write()
            except _Busy:
                while replica.conversation.open_turn:
                    # Not left to the approval service alone, which may not be running.
                    await replica.execute(WRITER, proxied.sweep, PATIENCE)
                    await asyncio.sleep(0.1)

    async def _write(self) -> int:
        c = self._replica.conversation
        if c.open_turn:
            raise _Busy
        repeated = bool(self._previous) and self._previous in last_request(c.turns).head
        exchanges, after, again = resent.unseen(
            c, self._exchanges, continues=self._continues, repeated=repeated
        )
        for exchange in exchanges:
            attached = (each for content in exchange.contents for each in content.attached.items())
            await self._replica.log.files.put({file.id: data for file, data in attached})
            step = partial(self._step, exchange=exchange, after=after, again=again)
            await self._replica.execute(WRITER, step, PATIENCE)
            after, again = self._turn, False
        return self._turn

    def _step(
        self, c: Conversation, now: int, exchange: Exchange, after: int | None, again: bool
    ) -> list[e.Fact]:
        caller, settings = self._caller, self._settings
        proxied.require_recorder(c, caller.user)
        if c.open_turn:
            raise _Busy
        asked, self._turn = proxied.ask(c, exchange, self._message, after, again)
        held = e.ProxyHeld(now + round(settings.lease_seconds * 1000))
        if exchange.answer:
            started = self._started(turn=self._turn, model="", request=None)
            run, seconds = proxied.run_after(c, asked), settings.proxy_result_seconds
            return [held, *asked, *proxied.recalled(exchange.answer, started, run, seconds)]
        started = self._started(
            turn=self._turn,
            model=self._model,
            request=difference_from_all(c.turns, self._request, self._instructed),
            prices=prices.listed(caller.format, caller.upstream, self._model, now),
        )
        return [held, *asked, started]
