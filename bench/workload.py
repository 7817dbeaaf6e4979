"""The invoice run: two model turns, one instant tool, and 230 deltas."""

import json
import re
from itertools import pairwise
from pydoc_data.topics import topics

MODEL = "claude-sonnet-5-5"
FORMATS = ("anthropic", "openai", "openai-chat")
PROMPT = "What is the status of invoice INV-2291?"
ARGUMENTS = ['{"', "id", '":', '"I', "NV", "-2", "2", "9", '1"', "}"]
INVOICE = json.dumps(
    {
        "id": "INV-2291",
        "customer": "Northwind Traders",
        "status": "overdue",
        "issued": "2026-09-01",
        "due": "2026-10-01",
        "currency": "EUR",
        "total": 1840.5,
        "lines": [
            {"item": "Support plan, September", "amount": 1500.0},
            {"item": "Extra seats", "quantity": 15, "amount": 340.5},
        ],
    }
)

PREAMBLE_WORDS, WORDS = 20, 220
INTERVAL_MS = 20
# Each of the two turns takes one more step, to end.
PACED_RUN_SECONDS = (WORDS + len(ARGUMENTS) + 2) * INTERVAL_MS / 1000

# Real prose, different from run to run, so that stored history compresses as real text does.
PROSE = [word + " " for word in re.findall(r"[A-Za-z]+", " ".join(dict.fromkeys(topics.values())))]
_STARTS = range(0, 128 * WORDS, WORDS)
PREAMBLES = [PROSE[start : start + PREAMBLE_WORDS] for start in _STARTS]
ANSWERS = [PROSE[start + PREAMBLE_WORDS : start + WORDS] for start in _STARTS]
_PASSAGES = {tuple(word.strip() for word in words) for words in PREAMBLES + ANSWERS}


class Wrong(Exception):
    """The subject gave a wrong result, so the measurement has no figure."""


def expect(holds: object, complaint: str) -> None:
    if not holds:
        raise Wrong(complaint)


def check_words(text: str) -> None:
    """Each turn is one of the passages or, when paced, a rising series of send times."""
    words = text.split()
    expect(len(words) == WORDS, f"the viewer got {len(words)} words of {WORDS}")
    for turn in (words[:PREAMBLE_WORDS], words[PREAMBLE_WORDS:]):
        if turn[0].isdigit():
            expect(all(a < b for a, b in pairwise(turn)), "words came twice or out of order")
        else:
            expect(tuple(turn) in _PASSAGES, "the viewer's words are not the provider's")
