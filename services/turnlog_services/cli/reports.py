"""Explanations, differences and statistics in a terminal."""

from typing import Any

from turnlog.core import view
from turnlog.core.jsontext import dumps
from turnlog.evidence.diff import Diff, field, parting
from turnlog.evidence.explanation import Evidence, Explanation
from turnlog.evidence.statistics import Rate, Spread, Stats
from turnlog.evidence.steps import CallExplanation, Step
from turnlog_services.cli import cards
from turnlog_services.cli.output import one_line, print_table

_WIDTH = 300


def _source(evidence: Evidence) -> str:
    source = evidence.source or "not found in any result"
    source = f"call {source}" if source[0].isdecimal() else source
    return f"{source} ({evidence.note})" if evidence.note else source


def print_explanation(told: Explanation) -> None:
    mentions = sorted([*told.arguments, *told.evidence], key=lambda e: (e.turn, e.index))
    rows = (
        (
            f"{e.turn}.{e.index}",
            "text" if e.argument is None else f"argument {e.argument}",
            e.text,
            _source(e),
        )
        for e in mentions
    )
    empty = "The model named no identifier, amount or date."
    print_table(("block", "in", "mention", "source"), rows, empty=empty)
    print()
    for finding in told.findings:
        print(f"! {one_line(finding.message)}")
    if not told.findings:
        print("Nothing to flag.")
    print(f"\n{told.method}")


def _state(step: Step) -> str:
    why = ", ".join(filter(None, (step.reason, step.source and f"{step.source} result")))
    return f"{step.state} ({why})" if why else step.state


def print_steps(told: CallExplanation) -> None:
    print(f"{cards.card(told.call).strip()}\n")
    rows = (
        (
            _state(step),
            step.at,
            None if step.after_ms is None else f"+{cards.duration(step.after_ms)}",
            f"{step.event.seq}.{step.event.offset}",
            step.event.type,
            step.writer,
        )
        for step in told.steps
    )
    print_table(("state", "at", "after", "seq.offset", "event", "writer"), rows, empty="")


def _shown(a: Any, b: Any) -> tuple[str, str]:
    """Both values, from a little before the place where they part."""
    one, other = (value if isinstance(value, str) else dumps(value) for value in (a, b))
    if (same := parting(one, other)) > _WIDTH // 2:
        one, other = (f"…{text[same - 40 :]}" for text in (one, other))
    return one_line(one, _WIDTH), one_line(other, _WIDTH)


def _block(block: view.Block) -> str:
    if isinstance(block, view.Call):
        return cards.card(block).strip()
    return one_line(str(block.type) if isinstance(block, view.Other) else block.text, _WIDTH)


def print_diff(diff: Diff) -> None:
    print(f"--- {diff.a}\n+++ {diff.b}")
    for setting in diff.settings:
        a, b = _shown(setting.a, setting.b)
        print(f"\n{one_line(setting.name)}\n- {a}\n+ {b}")
    for change in diff.changes:
        block = change.a or change.b
        assert block
        what = one_line(block.name) if isinstance(block, view.Call) else block.kind
        print(f"\n{block.turn}.{block.index} {change.role} {what}")
        if change.a and change.b:
            for name in change.fields:
                a, b = _shown(field(change.a, name), field(change.b, name))
                label = "" if name == "text" else f"{name}: "
                print(f"- {label}{a}\n+ {label}{b}")
        else:
            print(f"{'-' if change.a else '+'} {_block(block)}")
    print(f"\nBlocks: {diff.same} the same, {len(diff.changes)} different.")


def _times(spread: Spread) -> list[str | None]:
    return [None if ms is None else cards.duration(round(ms)) for ms in (spread.p50, spread.p95)]


def _counts(counts: dict[str, int]) -> str | None:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or None


def _rate(rate: Rate) -> str:
    return "no cards" if rate.rate is None else f"{rate.expanded} of {rate.cards} ({rate.rate:.0%})"


def print_stats(stats: Stats) -> None:
    tools = (
        (
            one_line(t.tool, 64),
            t.calls,
            *_times(t.ms),
            *_times(t.approval_wait_ms),
            _counts(t.outcomes),
            _counts(t.reasons),
        )
        for t in stats.tools
    )
    headings = ("tool", "calls", "p50", "p95", "wait p50", "wait p95", "outcomes", "reasons")
    print_table(headings, tools, empty="No calls.")
    print()
    models = (
        (
            m.model,
            m.turns,
            *_times(m.first_text_ms),
            m.input_tokens,
            m.output_tokens,
            m.unknown_usage,
            m.partial_usage,
        )
        for m in stats.models
    )
    tokens = ("tokens in", "tokens out", "usage unknown", "usage partial")
    headings = ("model", "turns", "first text p50", "p95", *tokens)
    print_table(headings, models, empty="No turns.")
    expansion = stats.expansion
    print(f"\nCards opened: {_rate(expansion.all)}")
    print(f"In the runs marked wrong ({expansion.wrong_runs}): {_rate(expansion.wrong)}")
