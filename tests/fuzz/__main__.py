"""Coverage-guided fuzzing: `python -m tests.fuzz SECONDS [TARGET...]`, which `make fuzz` runs.

The corpus grows in .fuzz/. A failing input is saved in tests/fuzz/found, where the suite runs it.
"""

import random
import re
import resource
import subprocess
import sys
from pathlib import Path

import atheris

WORK, FOUND = Path(".fuzz"), Path(__file__).with_name("found")


def fuzz(name, seconds):
    with atheris.instrument_imports(include=["turnlog", "turnlog_services"]):
        from tests.fuzz.targets import TARGETS
    from tests.fuzz.mutate import restructure

    target, seeds = TARGETS[name]
    for number, seed in enumerate(seeds()):
        (WORK / name / f"seed-{number}").write_bytes(seed)

    def mutate(data, limit, seed):
        pick = random.Random(seed)
        if b'"' in data and pick.random() < 0.6:
            return restructure(data, pick)[:limit]
        return atheris.Mutate(data, limit)

    options = [f"-max_total_time={seconds}", f"-artifact_prefix={FOUND}/{name}.", "-timeout=60"]
    arguments = [name, str(WORK / name), "-print_final_stats=1", *options]
    atheris.Setup(arguments, lambda data: target(data), custom_mutator=mutate)
    atheris.Fuzz()


def survives(name, seconds):
    """In a process of its own, since libFuzzer ends the one that it runs in."""
    (WORK / name).mkdir(parents=True, exist_ok=True)
    log, before = WORK / f"{name}.log", resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    with log.open("wb") as output:
        command = [sys.executable, "-m", "tests.fuzz", "--one", name, seconds]
        failed = subprocess.run(command, stdout=output, stderr=output).returncode
    cpu = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
    count = re.search(rb"number_of_executed_units: (\d+)", log.read_bytes())
    outcome = f"FAILED, see {log}" if failed else "no crash"
    print(f"{name:12} {int(count[1]) if count else 0:10,} inputs, {cpu:4.0f} s of CPU: {outcome}")
    return not failed


if sys.argv[1] == "--one":
    fuzz(*sys.argv[2:])
else:
    from tests.fuzz.targets import TARGETS

    sys.stdout.reconfigure(line_buffering=True)
    FOUND.mkdir(exist_ok=True)
    outcomes = [survives(name, sys.argv[1]) for name in sys.argv[2:] or TARGETS]
    sys.exit(not all(outcomes))
