"""The benchmark's own checks and reports. Nothing here is timed."""

from dataclasses import asdict
from xml.etree import ElementTree

import pytest

from bench import chart, measures, page, wide
from bench.rig import ROOT
from bench.rows import Row
from bench.workload import ANSWERS, PREAMBLES, WORDS, Wrong, check_words

RIGHT = PREAMBLES[0] + ANSWERS[0]
STAMPS = [f"{n:019} " for n in range(WORDS)]


def part(*rows):
    return {
        "taken_at": "2026-02-14T09:00:00",
        "machine": {"cpu": "a CPU", "cores": 2, "memory_gb": 8},
        "versions": {"commit": "abc", "python": "3.11", "servers": ["nats", "postgres"]},
        "rows": [asdict(row) for row in rows],
    }


@pytest.mark.parametrize("words", [RIGHT, STAMPS])
def test_a_lost_repeated_or_moved_word_is_caught(words):
    check_words("".join(words))
    for wrong in (words[1:], [*words[:-1], words[-2]], [*words[:-2], words[-1], words[-2]]):
        with pytest.raises(Wrong):
            check_words("".join(wrong))


@pytest.mark.parametrize(
    ("row", "verdict"),
    [
        (Row("", 6.1, "ms", "peer", 30, at_most="1/5"), "missed"),
        (Row("", 5.9, "ms", "peer", 30, at_most="1/5"), "met"),
        (Row("", 399, "", "peer", 80, at_least="5"), "missed"),
        (Row("", 400, "", "peer", 0, at_least="5"), "no ratio"),
        (Row("", 1001, "ms", "100", 900, at_most="12", limit=1000), "missed"),
        (Row("", 0, at_most="0"), "met"),
        (Row("", outcome="failed"), "failed"),
    ],
)
def test_verdicts(row, verdict):
    assert row.verdict == verdict


@pytest.mark.parametrize("capacity", [0, 10, 80, 130])
async def test_the_search_reports_a_count_that_was_held(monkeypatch, capacity):
    async def paced(subject, count, seconds):
        return {"held": count <= capacity}

    monkeypatch.setattr(measures, "paced", paced)
    found = await measures.streams(None, 64, 1)
    assert 0.8 * capacity <= found["held"] <= capacity < found["not_held"]


def test_each_table_replaces_only_its_own(tmp_path):
    manual = tmp_path / "performance.md"
    manual.write_bytes((ROOT / "docs/performance.md").read_bytes())
    page.write(manual, "bench", {"cpu": part(Row("stale", 1))})
    formats = [Row("run", n, "ms", "10", 1, at_most="12", format=f"f{n}") for n in (9, 13)]
    page.write(manual, "bench-wide", {"turns": part(*formats)})
    page.write(manual, "bench", {"cpu": part(Row("fresh", 4, "ms", note="a|b\nc"))})
    text = manual.read_text()
    assert "| run | 9 ms (9x) | 13 ms (13x) **missed** | ≤ 12x |" in text
    assert "| fresh | 4 ms |  |  |  | a\\|b c |" in text
    assert "stale" not in text
    assert text.count("### Method") == 2


def test_a_page_without_its_markers_is_left_alone(tmp_path):
    manual = tmp_path / "performance.md"
    manual.write_text("<!-- bench -->\nProse.")
    with pytest.raises(Wrong, match="/bench"):
        page.write(manual, "bench", {})
    assert manual.read_text() == "<!-- bench -->\nProse."


def test_the_chart_is_to_scale_and_names_a_miss():
    drawing = chart.draw([Row("CPU & more", 10, "ms", "LangGraph", 40, at_most="1/5")], "")
    _, ours, theirs = ElementTree.fromstring(drawing).findall("{*}rect")
    assert float(theirs.get("width")) == 4 * float(ours.get("width"))
    assert "Missed: 0.25x LangGraph" in drawing


def test_every_wide_case_imports():
    assert {"thinking", "turns", "viewers", "approvals", "startup"} <= wide.cases().keys()
