"""The parts of `make bench`, and their targets. Each measures what it is compared with."""

from collections.abc import AsyncIterator, Callable
from contextlib import closing
from functools import partial

from bench import limits, measures
from bench.bare import Bare
from bench.deployment import deploy, syncing_servers
from bench.measures import Figures
from bench.rows import Row
from bench.session import PEERS, Session
from bench.workload import FORMATS

Rows = AsyncIterator[Row]
CPU = "CPU per run, 32 users"
STREAMS = "Streams held within 50 ms at p99"
LATENCY = "Provider to viewer, one stream, p50"
HOP = "Tool hop, p50"
APPROVAL = "Approval to tool start, p50"
LAST_CPU = "CPU of a conversation's 100th run"
WRITTEN = "Bytes written over 100 runs"
# RSS moves by whole arenas, so a slope below this cannot be told from none.
_NO_MEMORY_KB = "1"


def _megabytes(figures: Figures) -> float:
    return sum(figures["total_bytes"].values()) / 1e6


# For each row: its measurement, its unit, and how its figure is read.
_READINGS: dict[str, tuple[str, str, Callable[[Figures], float]]] = {
    CPU: ("throughput", "ms", lambda figures: figures["cpu_ms"]),
    LATENCY: ("paced", "ms", lambda figures: figures["p50_ms"]),
    HOP: ("hop", "ms", lambda figures: figures["p50_ms"]),
    APPROVAL: ("approval", "ms", lambda figures: figures["p50_ms"]),
    LAST_CPU: ("growth", "ms", lambda figures: figures["last_cpu_ms"]),
    WRITTEN: ("growth", "MB", _megabytes),
    STREAMS: ("streams", "", lambda figures: figures["held"]),
}


async def _compare(session: Session, name: str, peer: str, **target: str) -> Row:
    measure, unit, read = _READINGS[name]
    ours, theirs = await session.take("turnlog", measure), await session.take(peer, measure)
    return Row(name, read(ours), unit, PEERS[peer], read(theirs), **target)


async def cpu(session: Session) -> Rows:
    yield await _compare(session, CPU, "langgraph", at_most="1/5")
    yield await _compare(session, CPU, "dbos:stream", at_most="1/30")


async def formats(session: Session) -> Rows:
    base = await session.take("turnlog", "throughput")
    for format in FORMATS[1:]:
        ours = await session.take(f"turnlog:{format}", "throughput")
        note = f"{ours['provider_bytes'] / base['provider_bytes']:.1f} times the provider's bytes"
        name = f"CPU per run, {format}"
        yield Row(name, ours["cpu_ms"], "ms", "anthropic", base["cpu_ms"], "1.5", note=note)


async def streams(session: Session) -> Rows:
    theirs = await session.take("langgraph", "streams")
    # Starting at the target settles in one step whether it is met.
    ours = await session.take("turnlog", "streams", 5 * theirs["held"])
    over = [each["not_held"] or "none tried" for each in (ours, theirs)]
    note = "not held: {} by turnlog, {} by LangGraph".format(*over)
    yield await _compare(session, STREAMS, "langgraph", at_least="5", note=note)

    # The counts above are the subjects' own only if the harness holds more than was tried.
    most = max(step["streams"] for each in (ours, theirs) for step in each["steps"])
    with closing((bare := Bare(session.rig.provider)).http):
        alone = session.keep("harness", await measures.paced(bare, most, session.seconds))
    note = f"{most:,} streams, using {sum(alone['cores_by_process'].values()):.2f} cores"
    yield Row("The provider and viewers alone, p99", alone["p99_ms"], "ms", at_most="10", note=note)


async def latency(session: Session) -> Rows:
    yield await _compare(session, LATENCY, "dbos:stream", at_most="1/5")


async def hop(session: Session) -> Rows:
    yield await _compare(session, HOP, "dbos", at_most="1/2")
    yield await _compare(session, HOP, "langgraph", at_most="1")


async def approval(session: Session) -> Rows:
    yield await _compare(session, APPROVAL, "dbos", at_most="1/2")
    yield await _compare(session, APPROVAL, "langgraph")


async def growth(session: Session) -> Rows:
    yield await _compare(session, LAST_CPU, "langgraph", at_most="1/5")
    ours, theirs = [await session.take(each, "growth") for each in ("turnlog", "langgraph")]
    first, last = (sum(ours[run].values()) / 1e3 for run in ("first_bytes", "last_bytes"))
    note = f"LangGraph: {theirs['last_bytes']['wal'] / theirs['first_bytes']['wal']:.1f}x"
    yield Row("Bytes stored by the 100th run", last, "KB", "the first run", first, "1.2", note=note)
    yield await _compare(session, WRITTEN, "langgraph", at_most="1/3")


async def memory(session: Session) -> Rows:
    live, resting = ((30, 100), (100, 300)) if session.quick else ((300, 1000), (1000, 3000))
    at_rest = partial(limits.memory_resting, counts=resting)
    for what, measure, limit in [
        ("live stream", partial(limits.memory_live, counts=live), "100"),
        ("waiting approval", partial(at_rest, status="waiting"), _NO_MEMORY_KB),
        ("idle conversation", partial(at_rest, status="finished"), _NO_MEMORY_KB),
    ]:
        # A new process each time: memory that was freed earlier would hide the growth.
        async with deploy(session.rig) as turnlog:
            figures = session.keep(what, await measure(turnlog))
        note = "from {:,} to {:,}".format(*figures["counts"])
        yield Row(f"Memory per {what}", figures["bytes_each"] / 1e3, "KB", at_most=limit, note=note)


async def deltas(session: Session) -> Rows:
    few = 1000 if session.quick else 10_000
    async with deploy(session.rig) as turnlog:
        for kind, what in (("text", "text"), ("call", "argument")):
            small, large = [
                session.keep(f"{count} {what}", await limits.deltas(turnlog, kind, count))
                for count in (few, 10 * few)
            ]
            for key, cost, unit, scale in [
                ("ms", "time", "ms", 1),
                ("cpu_ms", "CPU", "ms", 1),
                ("written_bytes", "written", "KB", 1e3),
                ("viewer_bytes", "sent to viewer", "KB", 1e3),
            ]:
                name, against = f"{10 * few:,} {what} deltas: {cost}", f"{few:,} deltas"
                yield Row(name, large[key] / scale, unit, against, small[key] / scale, "12")


async def overload(session: Session) -> Rows:
    users = 300 if session.quick else 4000
    async with deploy(session.rig) as turnlog:
        figures = session.keep("overload", await limits.overload(turnlog, users, session.seconds))
    name, note = f"{users:,} users at once", f"of {figures['runs']:,} runs"
    yield Row(f"{name}: failed or lost", figures["lost"], at_most="0", note=note)
    yield Row(f"{name}: a run's p99", figures["run_p99_ms"] / 1e3, "s")
    peak, idle = figures["peak_rss"] / 1e6, figures["idle_rss"] / 1e6
    yield Row(f"{name}: peak memory", peak, "MB", "idle", idle)


async def _variant(variant: str, session: Session) -> Rows:
    """The same figures in another deployment, against the default one."""
    if variant == "sync":
        with syncing_servers(session.rig):
            pass  # Skips the part before anything is measured for it.
    usual = {measure: await session.take("turnlog", measure) for measure, *_ in _READINGS.values()}
    taken = {}
    async with deploy(session.rig, variant) as turnlog:
        for measure, figures in usual.items():
            if measure == "streams":
                turnlog.agent, first = "paced-anthropic", max(figures["held"], 1)
                figures = await measures.streams(turnlog, first, session.seconds, tries=4)
            else:
                figures = await turnlog.measure(measure, session.count(measure), session.seconds)
            taken[measure] = session.keep(f"{variant} {measure}", figures)
    for name, (measure, unit, read) in _READINGS.items():
        ours, other = read(taken[measure]), read(usual[measure])
        over = taken[measure].get("not_held")
        note = f"not held: {over}" if over else ""
        yield Row(f"{variant}: {name}", ours, unit, "the defaults", other, note=note)


PARTS: dict[str, Callable[[Session], Rows]] = {
    **{part.__name__: part for part in (cpu, streams, latency, hop, approval, growth, memory)},
    **{part.__name__: part for part in (formats, deltas, overload)},
    **{variant: partial(_variant, variant) for variant in ("split", "apart", "sync")},
}
