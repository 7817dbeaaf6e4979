"""Agents on LangGraph and Pydantic AI. Each asks twice, and prints its conversation's id."""

import asyncio
import itertools
import os
import sys


def get_invoice(id: str) -> str:
    """Look up an invoice."""
    return f"{id}: paid"


async def langgraph(format, streams, headers, question):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    options = {"model": "m", "default_headers": headers, "streaming": streams}
    if format == "anthropic":
        model = ChatAnthropic(**options)
    else:
        model = ChatOpenAI(**options, use_responses_api=format == "openai")
    agent, history = create_agent(model, [get_invoice], system_prompt="Be brief."), []
    for _ in range(2):
        history = (await agent.ainvoke({"messages": [*history, ("user", question)]}))["messages"]


async def pydantic_ai(format, streams, headers, question):
    from pydantic_ai import Agent

    prefix = "openai-responses" if format == "openai" else format
    settings = {"extra_headers": headers}
    agent = Agent(
        f"{prefix}:m", instructions="Be brief.", tools=[get_invoice], model_settings=settings
    )

    async def drain(context, events):
        async for _ in events:
            pass

    history, handler = [], drain if streams else None
    for _ in range(2):
        done = await agent.run(question, message_history=history, event_stream_handler=handler)
        history = done.all_messages()


async def main(framework, question):
    run = langgraph if framework == "langgraph" else pydantic_ai
    for format, streams in itertools.product(("anthropic", "openai", "openai-chat"), (True, False)):
        id = f"{framework}-{format}-{streams}"
        headers = {"X-Turnlog-Token": os.environ["TURNLOG_TOKEN"], "X-Turnlog-Conversation": id}
        await run(format, streams, headers, question)
        print(id)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
