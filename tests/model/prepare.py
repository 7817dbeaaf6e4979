"""Puts llama.cpp and a small model into a folder: `python -m tests.model.prepare FOLDER`."""

import asyncio
import sys
from pathlib import Path

import rattler
from huggingface_hub import hf_hub_download

from tests.model.convert import convert

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The model is small enough that another build can change what it answers.
LLAMA = "llama.cpp ==9222 cpu*"


async def install_llama(folder):
    records = await rattler.solve(
        ["conda-forge"],
        [LLAMA],
        gateway=rattler.Gateway(cache_dir=folder / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, folder / "llama", cache_dir=folder / "packages")


def prepare(folder):
    folder.mkdir(parents=True, exist_ok=True)
    installed = folder / "installed"
    if not installed.exists() or installed.read_text() != LLAMA:
        print(f"Installing llama.cpp into {folder}", flush=True)
        asyncio.run(install_llama(folder))
        installed.write_text(LLAMA)
    model = folder / "model.gguf"
    if not model.exists():
        print(f"Downloading and converting {MODEL}", flush=True)
        names = "config.json", "tokenizer.json", "model.safetensors"
        partial = model.with_suffix(".partial")
        convert(*(Path(hf_hub_download(MODEL, name)) for name in names), partial)
        partial.rename(model)


if __name__ == "__main__":
    prepare(Path(sys.argv[1]).resolve())
