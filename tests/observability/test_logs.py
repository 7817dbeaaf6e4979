import json
import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, logging, sys
import structlog
from turnlog.core.conversation import Unfoldable
from turnlog_services.logs import configure_logs

logging.basicConfig()
configure_logs(json=sys.argv[1] == "json")
logger, secret = structlog.get_logger(), "hunter2"

def fail(text=secret):
    try:
        int("hunter2")
    except ValueError as error:
        raise ExceptionGroup(text, [KeyError(text)]) from error

async def main():
    asyncio.get_running_loop().call_soon(fail, secret)
    await asyncio.sleep(0)

try:
    fail()
except Exception as error:
    logger.exception("ours")
    logging.getLogger("uvicorn.error").error("Exception in ASGI application", exc_info=error)
    logger.error("given", exc_info=Unfoldable(f"Record 7 cannot be read: {KeyError(secret)!r}"))
asyncio.run(main())
logger.warning("address", error=f"no answer from nats://me:{secret}@127.0.0.1")
logging.getLogger("opentelemetry.util.re").warning("Header format invalid: %s", secret)
logging.getLogger("anthropic").setLevel(logging.DEBUG)
logging.getLogger("anthropic._base_client").debug(f"Request options {secret}")
logging.getLogger("billing").warning("%d invoices", 3)
"""


@pytest.mark.parametrize("form", ["json", "readable"])
def test_logs_keep_places_and_types_and_drop_what_was_quoted(form, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, tmp_path / "program.py", form]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "hunter2" not in text
    for kept in ("in fail", "ValueError", "KeyError", "Record 7", "127.0.0.1", "3 invoices"):
        assert kept in text
    assert "Exception in ASGI" in text and "Exception in callback" in text
    if form == "json":
        assert len([json.loads(line)["level"] for line in text.splitlines()]) == 7
    else:
        assert not text.startswith("{")
