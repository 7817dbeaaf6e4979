import contextlib
import re
import shlex

import pytest

from tests.cli.process import Shell, untimed
from tests.cli.test_demo import PLAY
from tests.docs.pages import PAGES, README, ROOT, blocks
from turnlog.testing import Call, Reply, ScriptedProvider

MODEL = (
    Reply("Let me check.", Call("get_invoice", {"id": "INV-2291"})),
    Reply("Yes, INV-2291 is paid."),
    Reply(Call("refund", {"id": "INV-2291", "amount": 120})),
    Reply("Finance changed the amount, so I refunded 100."),
)


async def test_its_commands_print_what_it_shows(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    steps = re.findall(r"(?m)^\$ turnlog (.*)\n((?:[^$].*\n)*)", "".join(blocks(README, "console")))
    async with ScriptedProvider(*MODEL) as provider, contextlib.AsyncExitStack() as dev:
        shell = Shell(tmp_path, provider.env)
        for command, shown in steps:
            if command.startswith("dev "):
                await dev.aclose()
                await dev.enter_async_context(shell.up(*shlex.split(command)))
            else:
                printed = (await shell(*shlex.split(command))).ok
                assert not shown or untimed(printed) == untimed(shown)
    assert len(provider.requests) == len(MODEL)


def test_it_shows_the_example_files_and_the_demo_as_they_are():
    for name in ("billing", "refunds"):
        assert (ROOT / f"examples/{name}.py").read_text() in blocks(README, "python")
    assert PLAY in untimed(README.read_text())


def test_it_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"(docs/{page.name})" not in README.read_text()
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"(?ms)^```.*?^```$|`[^`\n]*`", "", page.read_text())
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
