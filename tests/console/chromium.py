"""Finding a Chromium for Playwright. Run as a module, it installs one if there is none."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.async_api import async_playwright
from playwright.sync_api import sync_playwright

# Ubuntu's `chromium-browser` comes last: it can be a stub that only names a snap.
NAMES = ("chromium", "google-chrome", "google-chrome-stable", "chromium-browser")
# A full Chromium loads these pages of its own for each window, which doubles the cost of a test.
_UNUSED = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess"
FLAGS = ["--disable-gpu", f"--disable-features={_UNUSED},PaintHolding"]


def runs(program):
    try:
        return subprocess.run([program, "--version"], capture_output=True).returncode == 0
    except OSError:
        return False


def on_machine():
    if chosen := os.environ.get("TURNLOG_CHROMIUM"):
        return chosen
    return next(filter(runs, filter(None, map(shutil.which, NAMES))), None)


@contextlib.asynccontextmanager
async def launch():
    async with async_playwright() as playwright:
        program = on_machine() or playwright.chromium.executable_path
        if not Path(program).exists():
            raise RuntimeError(
                f"There is no Chromium at {program}. Run `make browser`, or set TURNLOG_CHROMIUM."
            )
        async with await playwright.chromium.launch(executable_path=program, args=FLAGS) as browser:
            yield browser


def install():
    if on_machine():
        return
    with sync_playwright() as playwright:
        if Path(playwright.chromium.executable_path).exists():
            return
    if os.geteuid() == 0 and shutil.which("apt-get"):
        quiet = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(["apt-get", "update", "-qq"])
        packages = ["--no-install-recommends", "chromium", "fonts-liberation"]
        subprocess.run(["apt-get", "install", "-qqy", *packages], env=quiet)
        if on_machine():
            return
    if subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"]).returncode:
        sys.exit("The console's tests need Chromium. Install it, or set TURNLOG_CHROMIUM.")


if __name__ == "__main__":
    install()
