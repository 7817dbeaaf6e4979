import asyncio
import re

import pytest

from tests.cli.process import Shell, untimed
from turnlog import Client
from turnlog_services.demo import script

PLAY = """\
Let me check the payment status on that invoice for you.
  ▸ get_invoice · id: INV-2291 · Nms
INV-2291 was paid on 14 February 2026 by bank transfer, reference BT-88214.
"""


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    return Shell(tmp_path_factory.mktemp("demo"))


async def test_the_demo_plays_the_invoice_with_a_measured_card_and_exits(shell):
    async with shell.start("demo", "--once", "--port", "0") as demo:
        assert "for you" not in await demo.until("Let")
        done = await demo.done()

    assert untimed(done.ok).endswith(PLAY)
    assert int(re.search(r"(\d+)ms", done.out)[1]) >= 811
    assert "scripted" in done.out


async def test_the_demo_stays_up_and_answers_what_it_suggests(shell):
    _, refund, mistyped, summary = script.SUGGESTIONS
    async with shell.up("demo") as demo:
        assert demo.out.count(b"/?token=") == 2
        settings = shell.settings(".turnlog/demo/env")
        async with Client(settings["TURNLOG_URL"], settings["TURNLOG_TOKEN"]) as operator:

            async def refunded():
                assert "waits for finance" in (await shell("chat", "-c", "r", refund)).ok
                await operator.approve("r", "1.1", args={"id": "INV-2291", "amount": 50})
                return await operator.wait("r")

            messages = enumerate([mistyped, summary, "Hello"])
            asked = (operator.ask(f"c{n}", "billing", text) for n, text in messages)
            paid, recovered, table, default = await asyncio.gather(refunded(), *asked)

    assert paid.answer == "I refunded EUR 50.00 of INV-2291, reference RF-10442."
    assert [call.state for call in recovered.calls] == ["failed", "succeeded"]
    assert recovered.answer.startswith("I cannot find INV-2219.")
    assert table.blocks[1].kind == "thinking"
    assert "| `INV-2307` | 420.00 | **open** |" in table.answer
    assert all(message in default.answer for message in script.SUGGESTIONS)
