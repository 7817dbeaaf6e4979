import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnlog_services.console import markdown
from turnlog_services.console.markdown import Growing, render

BITS = ["word ", "x" * 700, "some words " * 30, "\n", "\n\n", "\r\n", "```\n", "- ", "1. ", "**"]
BITS += ["| a |\n|---|\n", "> ", "    ", "<b>", "![a](http://a/b)", "[a](javascript:b)", "😀"]
TEXTS = st.lists(st.sampled_from(BITS), max_size=60).map("".join)
SHAPES = {
    "paragraphs": ("", "A sentence with **bold** in it.\n\n"),
    "one paragraph": ("", "word "),
    "one word": ("", "x"),
    "a list": ("", "- an item\n"),
    "code": ("```\n", "a line\n\n"),
    "a table": ("| a | b |\n|---|---|\n", "| one | two |\n"),
    "a table with a huge head": ("| " + "a " * 700 + "|\n|---|\n", "| one |\n"),
}


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(TEXTS, st.lists(st.floats(0, 1), max_size=12))
def test_a_streaming_text_looks_the_same_however_it_was_cut(text, shares):
    cuts = [0, *sorted(int(share * len(text)) for share in shares), len(text)]
    growing, sealed = Growing(), ""
    for start, end in pairwise(cuts):
        sealed += growing.add(text[start:end])
        assert sealed + growing.tail() == render(text[:end], streaming=True)
    assert not re.search(r"<(b>|img|a )", render(text) + render(text, streaming=True))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_work_of_streaming_grows_in_line_with_the_text(shape, monkeypatch):
    def parsed(size):
        start, unit = SHAPES[shape]
        text, growing, lengths = start + unit * (size // len(unit)), Growing(), []
        monkeypatch.setattr(markdown, "_html", lambda text: lengths.append(len(text)) or "")
        for at in range(0, len(text), 50):
            growing.add(text[at : at + 50])
            growing.tail()
        return sum(lengths)

    assert parsed(200_000) < 12 * parsed(20_000)


@pytest.mark.parametrize(
    ("shape", "tag"), [("code", "pre"), ("a table", "table"), ("a list", "ul")]
)
def test_a_long_block_keeps_its_kind_across_segments(shape, tag):
    start, unit = SHAPES[shape]
    html = render(start + unit * 500, streaming=True)
    assert html.count(f"<{tag}>") > 1
    assert "<p>" not in html
