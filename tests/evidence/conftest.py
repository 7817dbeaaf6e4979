import asyncio
import os
import sys

import pytest


@pytest.fixture
def cli():
    """Runs the real command as the app's operator, and returns what it printed."""

    async def run(app, *args, status=0):
        token = app.token("operator", roles=["operator"])
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "turnlog_services.cli", *args),
            env={**os.environ, "TURNLOG_URL": app.url, "TURNLOG_TOKEN": token},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        out, errors = await process.communicate()
        assert process.returncode == status, errors.decode()
        return errors if status else out

    return run
