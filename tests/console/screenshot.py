"""Photographs the console over the demo app: `python -m tests.console.screenshot FILE`."""

import asyncio
import contextlib
import sys
import tempfile
from pathlib import Path

from tests.console.chromium import launch
from turnlog.testing import ScriptedProvider
from turnlog.testing.harness import Harness
from turnlog_services.demo import script
from turnlog_services.demo.app import billing
from turnlog_services.servers import Servers


@contextlib.asynccontextmanager
async def demo(servers):
    async with (
        ScriptedProvider(script.reply) as provider,
        Harness(servers).serve(billing, provider=provider) as app,
    ):
        customer = app.client("ada")
        for text in ("Has INV-2219 been paid?", "Refund 120 of INV-2291"):
            await customer.ask("invoice", "billing", text)
        yield app


async def photograph(servers, file):
    async with demo(servers) as app, launch() as browser:
        size = {"width": 1000, "height": 1040}
        page = await browser.new_page(viewport=size, device_scale_factor=1.5, timezone_id="UTC")
        token = app.token("grace", roles=["operator", "finance"])
        await page.goto(f"{app.url}/c/invoice?token={token}")
        await page.wait_for_selector("#waiting:not(:empty)")
        await page.screenshot(path=file)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Servers(Path(folder)) as servers:
        asyncio.run(photograph(servers, sys.argv[1]))
