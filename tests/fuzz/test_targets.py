"""A taste of `make fuzz`, seeded and without its guidance, and all that it has found."""

import random
from pathlib import Path

import pytest

from tests.fuzz.mutate import restructure, scramble
from tests.fuzz.targets import TARGETS

FOUND = sorted(Path(__file__).parent.glob("found/*"))


@pytest.mark.parametrize("name", TARGETS)
def test_changed_inputs_crash_no_parser(name):
    (target, seeds), pick = TARGETS[name], random.Random(name)
    inputs = seeds()
    for _ in range(150):
        data = pick.choice(inputs)
        for _ in range(pick.randrange(4)):
            data = pick.choice([restructure, restructure, scramble])(data, pick)
        target(data)


@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.name[:30])
def test_an_input_that_once_failed_passes(path):
    TARGETS[path.name.partition(".")[0]][0](path.read_bytes())
