"""The tellers alone: any turns, cut into any updates, must leave a real client with the view."""

from types import SimpleNamespace

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.frontends.pages import check
from tests.providers.driver import Talk, sse
from turnlog import wire
from turnlog.core import events as e
from turnlog.core import show
from turnlog_services.frontends.ag_ui.events import AgUiTeller
from turnlog_services.frontends.ag_ui.input import RunAgentInput
from turnlog_services.frontends.ai_sdk.chunks import AiSdkTeller
from turnlog_services.frontends.posted import Plan

USER = e.User("u", "t")
NOWHERE = SimpleNamespace(app=SimpleNamespace(url="http://localhost"), agent="a", id="c")
# Few words, so that a retry often repeats some of what it replaces.
words = st.lists(st.sampled_from(["a", "b ", '"\n\r\u2028', "\U0001f600"]), max_size=3)
arguments = st.sampled_from([[], ["{}"], ['{"id"', ": ", '"A"}'], ['{"cut']])
blocks = st.tuples(st.just("text"), words) | st.tuples(st.just("tool_use"), arguments)
DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "tool_use": ("input_json_delta", "partial_json"),
}


@st.composite
def responses(draw):
    """A response's events, with its blocks' fragments in any order."""
    thought, planned = draw(words), draw(st.lists(blocks, max_size=4))
    events, queues = [{"type": "message_start", "message": {}}], []
    for index, (type, fragments) in enumerate([("thinking", thought), *planned]):
        block = {"type": type, "id": f"call{index}", "name": "get_invoice"}
        kind, field = DELTAS[type]
        queue = [{"type": "content_block_start", "content_block": block}]
        queue += [
            {"type": "content_block_delta", "delta": {"type": kind, field: f}} for f in fragments
        ]
        queue = [event | {"index": index} for event in (*queue, {"type": "content_block_stop"})]
        # The SDK cannot put thinking above what it has begun to show, so that comes first.
        events += queue if index == 0 else []
        queues += [queue] if index else []
    begun = 0
    while any(queues):
        ready = [at for at, queue in enumerate(queues[: begun + 1]) if queue]
        at = draw(st.sampled_from(ready))
        events.append(queues[at].pop(0))
        begun = max(begun, at + 1)
    ending = [{"type": "message_delta", "delta": {"stop_reason": "tool_use"}}]
    return [*events, *ending, {"type": "message_stop"}]


def play(talk, data):
    """Yields after each record."""
    for _ in range(data.draw(st.integers(1, 4))):
        events, status = data.draw(responses()), data.draw(st.sampled_from([None, "superseded"]))
        yield talk.start("anthropic")
        for event in events[: data.draw(st.integers(0, len(events))) if status else None]:
            yield talk.feed(sse(event))
        yield talk.end(status)
    talk.facts(e.RunEnded(0, "finished"))


@settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(data=st.data())
async def test_a_client_ends_with_the_view(node, data):
    talk, teller, frames, cursor = Talk("Go."), None, b"", 0
    c = talk.c

    def tell():
        nonlocal teller, frames, cursor
        if teller is None and node.client == "ag-ui":
            accepted = data.draw(st.sampled_from([None, wire.Accepted(0, 1)]))
            teller = AgUiTeller(c, USER, RunAgentInput("c", "r", []), Plan(), accepted)
        teller = teller or AiSdkTeller(c, USER, 0, 0, can_reset=node.client == "ai7")
        update = (show.next_update if cursor else show.first_update)(c, "c", "user", cursor)
        frames, cursor = frames + teller.tell(c, update), update.seq

    for _ in play(talk, data):
        if data.draw(st.booleans()):
            tell()
    tell()
    page = await node.open(NOWHERE, token="none", frames=frames.decode())
    screen = await page.do("send", text="Go.")
    assert (teller.over, screen.status) == (True, "finished")
    check(screen, show.whole(c, "c", "user"))
