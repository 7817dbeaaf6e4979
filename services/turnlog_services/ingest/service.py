"""Taking a requested turn from its claim to its end."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator
from functools import partial

import structlog

from turnlog import clock
from turnlog.app import vetting
from turnlog.app.agent import Model
from turnlog.app.app import App
from turnlog.app.host import Host
from turnlog.core import events as e
from turnlog.core import jsontext, runs
from turnlog.core.assembly import Ending
from turnlog.core.calls import to_answer
from turnlog.core.conversation import Conversation
from turnlog.errors import Invalid, TurnlogError
from turnlog.live.conversations import Conversations
from turnlog.live.pacer import Pacer
from turnlog.live.replica import Replica
from turnlog.log.work import Delivery, NotYet, WorkFeed
from turnlog.providers.transport import Endpoint
from turnlog.settings import Settings
from turnlog_services.ingest.claim import Claim
from turnlog_services.ingest.stream import TurnStream

logger = structlog.get_logger()

SLOTS = 2_500
_WRITER = "ingest"
_LOST = Ending(
    status="failed",
    error="The worker that was reading the model's answer was lost.",
    retryable=True,
    retry_after=0,
)


def endpoints_for(app: App) -> dict[Model, Endpoint]:
    """Raises at once for a missing key, rather than in someone's conversation."""
    endpoints = {}
    for agent in app.agents.values():
        for model in filter(None, (*agent.models.values(), agent.fallback)):
            try:
                endpoints[model] = Endpoint(
                    model.format,
                    base_url=model.base_url,
                    api_key=model.api_key,
                    headers=model.headers,
                )
            except TurnlogError as error:
                raise TurnlogError(f"Agent {agent.name}, model {model.id}: {error}") from error
    return endpoints


class Ingest:
    def __init__(
        self,
        conversations: Conversations,
        host: Host,
        endpoints: dict[Model, Endpoint],
        settings: Settings,
        worker: str,
    ) -> None:
        self._conversations, self._host, self._settings = conversations, host, settings
        self._endpoints, self._pacer = endpoints, Pacer()
        log = conversations.sources.log
        self.feed = WorkFeed(log, "ingest", worker, settings.lease_seconds, SLOTS)

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        try:
            async with self.feed.serving(self._handle):
                yield
        finally:
            await asyncio.gather(*(endpoint.close() for endpoint in self._endpoints.values()))

    async def _handle(self, delivery: Delivery) -> bool:
        (request,) = (fact for fact in delivery.facts if isinstance(fact, e.TurnRequested))
        async with self._conversations.work_on(delivery.address) as replica:
            while True:
                await replica.reach_for_work(delivery.seq)
                turn = replica.conversation.open_turn
                if replica.conversation.head.requested == request:
                    if (wait := request.not_before - clock.now()) > 0:
                        raise NotYet(wait / 1000)
                    await self._take_turn(replica, request)
                elif turn is None or (turn.run, turn.turn) != (request.run, request.turn):
                    return True
                elif await self.feed.is_gone(turn.worker, delivery):
                    await replica.execute(
                        _WRITER, partial(runs.end_turn, turn=turn.turn, ending=_LOST)
                    )
                else:
                    return False
        return True

    async def _take_turn(self, replica: Replica, request: e.TurnRequested) -> None:
        c = replica.conversation
        run, address, fork = c.runs[request.run], replica.log.address, c.head.fork
        structlog.contextvars.bind_contextvars(
            tenant=address.tenant, conversation=address.conversation, trace_id=run.trace_id
        )
        wanted = run.model or (fork.model if fork else None)
        try:
            agent = self._host.app.agent(run.agent)
            model = agent.model_for_fork(wanted) if fork else agent.pick_model(wanted)
        except Invalid as error:
            # During a rolling deploy, a newer worker may know it.
            if clock.now() < c.head.at + self._settings.lease_seconds * 1000:
                raise NotYet(0.5) from None
            return await self._fail_run(replica, request, str(error), None)
        if run.fallback and agent.fallback:
            model, wanted = agent.fallback, None
        try:
            given = run.user, address.conversation, self._host.deps(agent)
            rule = (
                agent.instructions if not fork or fork.instructions is None else fork.instructions
            )
            instructions = jsontext.clean_text(await self._host.evaluate(agent, rule, *given))
        except Exception as error:
            logger.error("instructions_failed", agent=agent.name, error=type(error).__name__)
            failed = "The agent's instructions could not be made."
            return await self._fail_run(replica, request, failed, vetting.detail_of(error))

        agent = await self._host.equip(agent)
        instructions += agent.notice
        name = (wanted or model.id).partition(":")[2]
        claim = Claim(agent, model, name, self._endpoints[model].address, instructions)

        def command(c: Conversation, now: int) -> list[e.Fact]:
            made = partial(claim.make, c, now, request, self.feed.worker)
            return runs.start_turn(c, now, request=request, claim=made)

        record = await replica.execute(_WRITER, command, math.inf)
        if record and isinstance(record.facts[0], e.TurnStarted):
            await self._read_turn(replica, request.turn, claim)
        return None

    async def _fail_run(
        self, replica: Replica, request: e.TurnRequested, error: str, detail: str | None
    ) -> None:
        ended = e.RunEnded(request.run, "failed", "agent_error", error, detail)
        await replica.execute(
            _WRITER, partial(runs.start_turn, request=request, claim=lambda: ended)
        )

    async def _read_turn(self, replica: Replica, number: int, claim: Claim) -> None:
        idle = claim.model.idle_seconds or self._settings.idle_seconds
        stream = TurnStream(replica, number, self.feed.worker, idle, self._pacer)
        ending = await stream.read(self._endpoints[claim.model], claim.take_body())
        if ending is None:
            return
        c, address = replica.conversation, replica.log.address
        turn = c.turns[number]
        proposals = []
        if ending.status == "failed":
            logger.warning("turn_failed", error=ending.error)
        else:
            whole = ending.status == "complete" and ending.runnable
            vet = partial(vetting.vet, self._host, claim.agent, address, c.runs[turn.run])
            proposals = [await vet(call, whole=whole) for call in to_answer(c.blocks_of(turn))]
        command = partial(
            runs.end_turn,
            turn=number,
            ending=ending,
            frames=stream.frames,
            proposals=proposals,
            has_fallback=claim.agent.fallback is not None,
        )
        await replica.execute(_WRITER, command, math.inf)
