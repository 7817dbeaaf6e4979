"""The docs name every command, setting and make target, and their links reach headings."""

import dataclasses
import re

import pytest
from typer.main import get_command

from tests.docs.pages import PAGES, ROOT
from turnlog.settings import Settings
from turnlog_services.cli import application


def page(name):
    return (ROOT / "docs" / name).read_text()


def prose(path):
    return re.sub(r"(?ms)^```.*?^```$", "", path.read_text())


def test_every_command_is_listed():
    commands = get_command(application()).commands
    assert [name for name in commands if not re.search(f"`{name}[ `]", page("cli.md"))] == []


def test_every_setting_is_listed():
    names = [f"TURNLOG_{field.name.upper()}" for field in dataclasses.fields(Settings)]
    assert [name for name in names if f"`{name}" not in page("settings.md")] == []


def test_every_make_target_is_listed_once():
    targets = " ".join(re.findall(r"(?m)^\.PHONY:(.*)", (ROOT / "Makefile").read_text())).split()
    assert sorted(re.findall(r"`make ([\w-]+)`", page("testing.md"))) == sorted(targets)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_to_headings(path):
    for file, anchor in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", prose(path)):
        headings = re.findall(r"(?m)^#+ (.*)", prose(path.parent / file if file else path))
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
