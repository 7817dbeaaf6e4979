"""Every recorded stream, through both adapters and their clients."""

import asyncio

import pytest

from tests.frontends.pages import CLIENTS, Node, check
from tests.providers.test_corpus import CORPUS, format_of
from tests.runs.talk import Talk, agents
from turnlog.testing import Raw, Reply, ScriptedProvider, Sleep, Wait

pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="no corpus at ../shared/corpus")
PIECES = 6


@pytest.fixture(scope="module")
async def app(shared_harness):
    async with (
        ScriptedProvider(check_signatures=False) as provider,
        shared_harness.serve(agents(), provider=provider) as app,
    ):
        yield app


@pytest.mark.parametrize(
    "path", sorted(CORPUS.glob("**/*.sse")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
async def test_a_recording_ends_as_its_view(app, driver, path):
    """The clients post one message, and so follow one run."""
    id = f"{path.parent.name}-{path.stem}".replace(".", "_")[:128]
    talk, data = Talk(app, id, format_of(path.parent.name)), path.read_bytes()
    size, all_there = len(data) // PIECES + 1, asyncio.Event()
    pieces = [Raw(data[at : at + size]) for at in range(0, len(data), size)]
    steps = (step for raw in pieces for step in (raw, Sleep(0.003)))
    talk.script(Reply(Wait(all_there), *steps), Reply("Done."))
    nodes = [Node(driver, client) for client in CLIENTS]
    pages = [await node.open(talk) for node in nodes]
    sending = [page.begin("send", text="Go.", id="m") for page in pages]
    for page in pages:
        await page.until(lambda screen: screen.connected)
    all_there.set()
    screens, view = await asyncio.gather(*sending), await talk.ended()
    (run,) = view.runs
    for node, screen in zip(nodes, screens, strict=True):
        assert screen.status == {"failed": "error"}.get(run.status, run.status), node.client
        check(screen, view)
        check(await (await node.open(talk)).do("load"), view)
