"""An app whose every store gets a marker, and the search for what is left of one."""

import asyncio
import secrets

from turnlog import Agent, Approval, Attachment, tool
from turnlog.core.address import Address
from turnlog.store import erasures
from turnlog.testing import Call, Reply, Stall, Thinking

started, stopped = set(), set()


@tool(read_only=True)
async def look(word: str, times: int = 1) -> str:
    """Look it up."""
    return f"{word} " * times


@tool(approval=Approval(owner="finance"))
async def refund(word: str) -> str:
    """Refund it."""
    return word


@tool(approval=Approval())
async def confirm(word: str) -> str:
    """Ask the user."""
    return word


@tool(timeout=60)
async def hang(word: str) -> str:
    """Never return."""
    started.add(word)
    try:
        await asyncio.sleep(60)
    finally:
        stopped.add(word)
    return word


AGENTS = [Agent("a", "anthropic:m", tools=[look, refund, confirm, hang])]


def model(request):
    """A message is a tool's name, or `large` or `stall`, and then a word."""
    what, _, word = request.user_text.partition(" ")
    word = word.split()[0]
    if request.results:
        return Reply(f"It is {word}.")
    if what == "stall":
        return Reply(word, Call("look", ['{"word": ', Stall()]))
    if what == "large":
        return Reply(Call("look", {"word": word, "times": 60_000}))
    return Reply(Thinking(word), Call(what, {"word": word}))


def marker():
    return f"marker{secrets.token_hex(8)}"


def pdf(word):
    return Attachment(b"%PDF-1.7\n" + word.encode() * 10_000, f"{word}.pdf")


def files_with(servers, word):
    def holds(path):
        try:
            return path.is_file() and word.encode() in path.read_bytes()
        except FileNotFoundError:
            return False

    found = filter(holds, servers.nats.data.rglob("*"))
    return {path.parent.parent.name for path in found}


async def tables_with(app, word):
    database, found = app.conversations.sources.database, set()
    for (table,) in await database.fetch(
        "select tablename from pg_tables where schemaname = 'turnlog'"
    ):
        query = f"select from turnlog.{table} t where strpos(t::text, $1) + strpos(t::text, $2) > 0"
        if await database.fetch(query, word, word.encode().hex()):
            found.add(table)
    return found


async def is_nowhere(app, servers, word):
    return not (files_with(servers, word) or await tables_with(app, word))


async def is_done(app, id):
    return await erasures.is_done(app.conversations.sources.database, Address("default", id))


def log_of(app, id):
    return app.conversations.sources.log.of(Address("default", id))


async def listed(app):
    return {entry.id async for entry in app.operator.conversations()}
