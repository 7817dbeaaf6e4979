"""What the Dockerfile does, in a folder that stands for the image's root."""

import json
import os
import shlex
import shutil
import subprocess
import sys

from tests.docs.pages import ROOT

DEPLOY = ROOT / "deploy"


def instructions():
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    return [line.split(" ", 1) for line in lines if line and not line.startswith("#")]


def build(root):
    """Runs its COPY and `uv` lines with this machine's Python. Returns PATH, WORKDIR and CMD."""
    variables, folder = {"PATH": os.environ["PATH"], "UV_PYTHON": sys._base_executable}, root
    for verb, rest in instructions():
        if verb == "ENV":
            rest = rest.replace("=/", f"={root}/").replace("$PATH", variables["PATH"])
            variables |= dict(each.split("=", 1) for each in rest.split())
        elif verb == "WORKDIR":
            (folder := root / rest[1:]).mkdir(parents=True, exist_ok=True)
        elif verb == "COPY" and not rest.startswith("--from"):
            *sources, target = rest.removeprefix("--chmod=644").split()
            target = root / target[1:] if target.startswith("/") else folder / target
            target.parent.mkdir(parents=True, exist_ok=True)
            for source in (ROOT / each for each in sources):
                (shutil.copytree if source.is_dir() else shutil.copy)(source, target)
        elif verb == "RUN" and rest.startswith("uv "):
            subprocess.run(shlex.split(rest), cwd=folder, env=os.environ | variables, check=True)
        elif verb == "CMD":
            command = json.loads(rest)
    # The last stage does not have it.
    shutil.rmtree(root / "src")
    return variables["PATH"], folder, command
