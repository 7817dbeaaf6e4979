from pathlib import Path

from turnlog.core import lifecycle
from turnlog_services.generate import generated

ROOT = Path(__file__).parents[2]


def test_generated_files_match_the_code():
    stale = [path.name for path, text in generated(ROOT).items() if path.read_text() != text]
    assert stale == [], "run `make generate`"


def test_the_documented_lifecycle_has_every_move():
    page = (ROOT / "docs" / "guarantees.md").read_text()
    for move in lifecycle.MOVES:
        assert move.cause in page
        for source in move.sources:
            assert f"{source} --> {move.target}" in page
