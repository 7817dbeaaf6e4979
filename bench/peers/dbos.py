"""Pydantic AI with DBOS on Postgres: one workflow for each run, and the tool a step.

Text reaches the consumer in memory. The variant `stream` sends each delta through a DBOS stream
instead, so that it survives a crash. History is a workflow argument, which the caller holds.
"""

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from uuid import uuid4

from dbos import DBOS, SetWorkflowID, WorkflowHandleAsync
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, RunContext, Tool
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.messages import (
    AgentStreamEvent,
    ModelMessage,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from bench.measures import OnText
from bench.peers.peer import Peer
from bench.workload import MODEL, PROMPT

Messages = list[ModelMessage]


def _text_of(event: AgentStreamEvent) -> str:
    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
        return event.delta.content_delta
    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
        return event.part.content
    return ""


class Dbos(Peer):
    stores_tokens = False

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        self._sinks: dict[str, OnText] = {}
        self._histories: dict[str, Messages] = {}
        self._handles: dict[str, WorkflowHandleAsync[Messages]] = {}
        DBOS(
            config={
                "name": "bench",
                "system_database_url": self.dsn,
                "sys_db_pool_size": 20,
                "application_version": "1",
                "enable_otlp": False,
                "log_level": "ERROR",
            }
        )
        agent = self._agent()

        @DBOS.workflow()
        async def invoice_run(conversation: str, history: Messages) -> Messages:
            result = await agent.run(PROMPT, message_history=history, deps=conversation)
            new = result.new_messages()
            if isinstance(result.output, DeferredToolRequests):
                await DBOS.set_event_async("paused", True)
                if await DBOS.recv_async("decision", timeout_seconds=600):
                    approvals = {call.tool_call_id: True for call in result.output.approvals}
                    result = await agent.run(
                        message_history=result.all_messages(),
                        deferred_tool_results=DeferredToolResults(approvals=approvals),
                        deps=conversation,
                    )
                    new += result.new_messages()
            if self.stores_tokens:
                await DBOS.close_stream_async("text")
            return new

        self._workflow = invoice_run
        DBOS.launch()
        try:
            yield
        finally:
            DBOS.destroy()

    def _agent(self) -> Agent:
        @DBOS.step()
        async def call_tool() -> str:
            return await self.tool()

        async def get_invoice(id: str) -> str:
            """Look up an invoice."""
            return await call_tool()

        async def forward(ctx: RunContext[str], events: AsyncIterable[AgentStreamEvent]) -> None:
            async for event in events:
                if not (text := _text_of(event)):
                    continue
                if self.stores_tokens:
                    await DBOS.write_stream_async("text", text)
                else:
                    self._sinks[ctx.deps](text)

        provider = AnthropicProvider(base_url=self.base_url, api_key="mock")
        return Agent(
            AnthropicModel(MODEL, provider=provider),
            name="invoices",
            model_settings={"max_tokens": 1024},
            tools=[Tool(get_invoice, requires_approval=self.approval)],
            output_type=[str, DeferredToolRequests] if self.approval else str,
            capabilities=[DBOSDurability(event_stream_handler=forward)],
        )

    async def run(self, conversation: str, on_text: OnText) -> None:
        self._sinks[conversation] = on_text
        history = self._histories.setdefault(conversation, [])
        with SetWorkflowID(f"{conversation}-{uuid4().hex}"):
            handle = await DBOS.start_workflow_async(self._workflow, conversation, list(history))
        self._handles[conversation] = handle
        if self.approval:
            await DBOS.get_event_async(handle.workflow_id, "paused")
            return
        if self.stores_tokens:
            async for text in DBOS.read_stream_async(handle.workflow_id, "text"):
                on_text(text)
        history += await handle.get_result()

    async def approve(self, conversation: str, on_text: OnText) -> None:
        self._sinks[conversation] = on_text
        handle = self._handles[conversation]
        await DBOS.send_async(handle.workflow_id, True, "decision")
        await handle.get_result()

    def forget(self, conversation: str) -> None:
        del self._sinks[conversation], self._histories[conversation], self._handles[conversation]


class DbosWithTokens(Dbos):
    stores_tokens = True


VARIANTS = {"": Dbos, "stream": DbosWithTokens}
