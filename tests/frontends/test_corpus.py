"""Every recorded stream, through both adapters and their clients."""

import pytest

from tests.frontends.pages import check
from tests.providers.test_corpus import CORPUS, format_of
from tests.runs.talk import Talk, agents
from turnlog.testing import Raw, Reply, ScriptedProvider, Sleep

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
async def test_a_recording_ends_as_its_view(app, node, path):
    id = f"{node.client}-{path.parent.name}-{path.stem}".replace(".", "_")[:128]
    talk, data = Talk(app, id, format_of(path.parent.name)), path.read_bytes()
    size = len(data) // PIECES + 1
    pieces = [Raw(data[at : at + size]) for at in range(0, len(data), size)]
    talk.script(Reply(*(step for raw in pieces for step in (raw, Sleep(0.003)))), Reply("Done."))
    screen = await (await node.open(talk)).do("send", text="Go.")
    view = await talk.ended()
    assert screen.status == {"failed": "error"}.get(view.runs[0].status, view.runs[0].status)
    check(screen, view)
    check(await (await node.open(talk)).do("load"), view)
