"""One run with something large in it."""

from uuid import uuid4

from bench.formats import Block
from bench.limits import DONE, long_call, words
from bench.viewer import Viewer
from bench.wide.case import Case, Trial
from bench.workload import ARGUMENTS, FORMATS, INVOICE, PROMPT, expect
from turnlog import View


async def _play(trial: Trial, *blocks: Block) -> View:
    """Time a run whose first turn is `blocks`, and the reading of it."""
    turnlog, agent = trial.turnlog, f"scripted-{trial.format}"
    turnlog.script(trial.format, list(blocks), DONE)
    viewer = await trial.time(
        "run, HTTP", lambda: turnlog.post(uuid4().hex, Viewer(), agent), repeat=3
    )
    viewer.expect_status("finished")
    kind = blocks[0].kind
    sent = "".join(part for block in blocks if block.kind == kind for part in block.fragments)
    expect(viewer.text(kind) == sent, "the viewer did not get what the provider sent")
    before = sum((await turnlog.written_bytes()).values())
    live = await trial.time("run, client", lambda: trial.client.ask(uuid4().hex, agent, PROMPT))
    trial.record("written", (sum((await turnlog.written_bytes()).values()) - before) / 1e3, "KB")
    said = await trial.time("chat", lambda: trial.cli("chat", PROMPT, "--agent", agent))
    expect(b"Done." in said, "chat did not print the answer")
    view = await trial.read_back(live.id)
    expect(view == live and view.answer == "Done.", "the stored view is not the live one")
    return view


async def thinking(trial: Trial) -> None:
    await _play(trial, Block("thinking", words(trial.size)), *DONE)


async def calls(trial: Trial) -> None:
    view = await _play(trial, *[Block("call", ARGUMENTS, "get_invoice")] * trial.size)
    expect([call.result for call in view.calls] == [INVOICE] * trial.size, "a call has no result")


async def arguments(trial: Trial) -> None:
    text = "".join(words(trial.size // 2))[: trial.size]
    view = await _play(trial, long_call([text[at : at + 16] for at in range(0, trial.size, 16)]))
    expect(view.calls[0].result == trial.size, "the tool got other arguments")


async def result(trial: Trial) -> None:
    view = await _play(trial, Block("call", [f'{{"size":{trial.size}}}'], "make_text"))
    expect(len(view.calls[0].result) == trial.size, "the result is cut")


CASES = [
    Case("thinking", 50_000, "deltas of thinking", thinking, FORMATS),
    Case("calls", 50, "parallel calls", calls, FORMATS),
    Case("arguments", 1_000_000, "bytes of arguments", arguments, FORMATS),
    Case("result", 4_000_000, "bytes of result", result, FORMATS),
]
