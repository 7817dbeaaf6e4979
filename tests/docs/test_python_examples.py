"""Every ```python block of the docs runs by itself, in an empty folder.

TURNLOG_* variables name a running `turnlog demo`, with its operator's token, and the SDKs'
variables a scripted provider. A block that defines a test is run by pytest. A fragment that cannot
run is fenced as ```py.
"""

import re
import sys

import pytest

from tests.cli.process import Shell
from tests.docs.pages import PAGES, blocks
from turnlog.testing import ScriptedProvider
from turnlog_services.demo.script import reply

EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(blocks(page, "python"))
}


@pytest.fixture(scope="module")
async def variables(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("demo"))
    async with shell.up("demo"), ScriptedProvider(reply) as provider:
        yield shell.settings(".turnlog/demo/env") | provider.env


@pytest.mark.parametrize("name", EXAMPLES)
async def test_the_example_runs(name, variables, tmp_path):
    (tmp_path / "example.py").write_text(EXAMPLES[name])
    is_test = re.search(r"(?m)^(async )?def test_", EXAMPLES[name])
    # Only the plugins that a user would have. Ours take longer to load than the test to run.
    plugins = "--disable-plugin-autoload", "-p", "asyncio", "-p", "turnlog.testing.plugin"
    runner = ("-m", "pytest", *plugins, "--asyncio-mode=auto") if is_test else ()
    done = await Shell(tmp_path, variables)(*runner, "example.py", program=sys.executable)
    assert done.status == 0, done.out + done.err
