"""LangChain's `create_agent` on LangGraph, with checkpoints in Postgres. Tokens are not stored."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessageChunk
from langchain_core.tools import tool
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.types import Command
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from bench.measures import OnText
from bench.peers.peer import Peer
from bench.workload import MODEL, PROMPT


class LangGraph(Peer):
    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        @tool
        async def get_invoice(id: str) -> str:
            """Look up an invoice."""
            return await self.tool()

        model = ChatAnthropic(model=MODEL, max_tokens=1024, base_url=self.base_url, api_key="mock")
        middleware = [HumanInTheLoopMiddleware({"get_invoice": True})] if self.approval else []
        options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
        async with AsyncConnectionPool(self.dsn, min_size=20, kwargs=options, open=False) as pool:
            await pool.wait()
            saver = AsyncPostgresSaver(pool)
            await saver.setup()
            self._agent = create_agent(
                model, [get_invoice], middleware=middleware, checkpointer=saver
            )
            yield

    async def _stream(self, conversation: str, given: object, on_text: OnText) -> None:
        config = {"configurable": {"thread_id": conversation}}
        async for chunk, _ in self._agent.astream(
            given, config, stream_mode="messages", durability="async"
        ):
            if isinstance(chunk, AIMessageChunk) and (text := chunk.text):
                on_text(text)

    async def run(self, conversation: str, on_text: OnText) -> None:
        await self._stream(conversation, {"messages": [("user", PROMPT)]}, on_text)

    async def approve(self, conversation: str, on_text: OnText) -> None:
        approved = Command(resume={"decisions": [{"type": "approve"}]})
        await self._stream(conversation, approved, on_text)

    def forget(self, conversation: str) -> None:
        """The caller holds nothing."""


VARIANTS = {"": LangGraph}
