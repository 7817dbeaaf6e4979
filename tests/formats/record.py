"""Writes this version's kept log and database. `make fixture` runs it.

It replaces the folder of the present version, so run it only until that version is released.
"""

import asyncio
import json
import re
import shutil
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import get_args
from unittest import mock

from deploy import snapshots
from tests.backup.programs import postgres_programs
from tests.crashes.cluster import verified
from tests.formats import kept
from tests.formats.app import MODELS, billing
from tests.proxy import program
from turnlog import Approval, Attachment
from turnlog.core import events as e
from turnlog.core.address import Address
from turnlog.testing import Call, Cut, HttpError, Reply, Text, Thinking
from turnlog.testing.harness import Harness
from turnlog_services.servers import Servers

# Commands of psql, and settings that an older Postgres lacks.
_NOT_PORTABLE = re.compile(r"(?m)^(\\(un)?restrict .*|SET transaction_timeout = 0;)\n")


def lookup(id="INV-1"):
    return Reply(Thinking("A lookup."), "Let me check.", Call("get_invoice", {"id": id}))


def refund(amount):
    return Call("refund", {"id": "INV-1", "amount": amount})


async def served(app):
    script, user, operator = app.provider.script, app.user, app.operator
    for model in MODELS:
        script(lookup(), Reply("INV-1 is paid. Grüße 😀"))
        await user.ask(model.partition(":")[0], "billing", "Is INV-1 paid?", model=model)
    await user.feedback("anthropic", "wrong", run=0)

    script(Reply("A receipt."), Reply("It is a receipt."))
    await user.ask("file", "billing", "What is this?", files=[Attachment(program.PNG, "a.png")])
    await user.wait("file", (await user.regenerate("file")).run)

    script(Reply(Call("statement")), Reply("It is long."))
    await app.ask("Fetch my statement.", "large")

    script(Reply(Text(["Half", Cut()])), lookup("INV-0"), HttpError(400), Reply("There is none."))
    await app.ask("Is INV-0 paid?", "failures")
    await user.wait("failures", (await operator.retry("failures")).run)

    script(Reply(refund(1), refund(2), refund(3)), Reply("Two were approved."))
    first, second, third = (await app.ask("Refund it thrice.", "decided")).calls
    await operator.approve("decided", first.id)
    await operator.approve("decided", second.id, args={"id": "INV-1", "amount": 20})
    await operator.reject("decided", third.id, comment="Enough.")
    await user.wait("decided")

    script(Reply(Call("post_letter")))
    await user.send("stopped", "billing", "Post a letter.")
    async for view in user.follow("stopped"):
        if view.calls and view.calls[0].state == "running":
            break
    await user.cancel("stopped")
    (call,) = (await user.wait("stopped")).calls
    await operator.resolve("stopped", call.id, ran=False, comment="It is still in the tray.")

    script(Reply("I will ask finance.", refund(120)))
    # No app may ask for so long a wait, but the test must not expire.
    with mock.patch.object(Approval, "expires_ms", 100 * 365 * 86_400_000):
        await app.ask("Refund INV-1.", "waiting")

    script(Reply("Hello."))
    await app.ask("Forget this.", "erased")
    await operator.erase("erased")


async def copied(app):
    operator, format = app.operator, "anthropic"
    await operator.import_file(await operator.export("waiting"), id="imported")
    app.provider.script(lookup(), Reply("It is open."))
    await operator.fork("anthropic", 1, id="fork", results={"1.2": {"status": "open"}})
    await operator.wait("fork")

    messages = [
        program.user("Look."),
        *program.called(format, "a"),
        program.result(format, "a", "1"),
    ]
    history = json.dumps([*messages, program.assistant("One.")]).encode()
    await operator.import_file(history, id="history", format=format)

    outside = program.Program.of(app, "proxied", format)
    app.provider.script(Reply(Call("look", id="a")), Reply("One."))
    await outside.ask(messages[0])
    await outside.recorded(1)
    await outside.ask(*messages)
    await outside.until(lambda view: view.runs[-1].ended_at)


async def record(servers, folder):
    async with Harness(servers).serve(billing) as app:
        await served(app)
        await copied(app)
        assert (await verified(servers)).clean
        rows = await app.conversations.sources.database.fetch(
            "select id from turnlog.conversations"
        )
        ids, log = sorted({"erased", *(row[0] for row in rows)}), app.conversations.sources.log
        records = [r for id in ids for r in await log.of(Address("default", id)).read()]
        facts = {type(f) for r in records if isinstance(r, e.Facts) for f in r.facts}
        assert not (missing := set(get_args(e.Fact)) - facts), f"Add a step that writes {missing}"

        file = Attachment(program.PNG).file.id
        paths = ["/v1/conversations", "/v1/approvals", f"/v1/conversations/file/files/{file}"]
        for tail in ("", "/events", "/turns/1/request"):
            paths += [f"/v1/conversations/{id}{tail}" for id in ids]
        answers = {
            who: {path: await kept.answer(getattr(app, who), path) for path in paths}
            for who in ("operator", "user")
        }
        kept.write(folder / "answers.json.gz", json.dumps(answers, indent=1))
        for id in sorted({*ids} - {"large", "erased"}):
            (folder / f"{id}.export.jsonl").write_bytes(await app.operator.export(id))

    with kept.pointing_at(servers):
        await snapshots.save(folder / "streams")
    dump = [postgres_programs(servers) / "pg_dump", "--schema=turnlog", "--inserts", "--no-owner"]
    sql = subprocess.check_output([*dump, servers.database_url], text=True)
    kept.write(folder / "rows.sql.gz", _NOT_PORTABLE.sub("", sql))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work, Servers(Path(work, "servers")) as servers:
        (draft := Path(work, "draft")).mkdir()
        asyncio.run(record(servers, draft))
        shutil.rmtree(place := kept.HERE / version("turnlog"), ignore_errors=True)
        shutil.copytree(draft, place)
    print(f"Wrote {place}.")
