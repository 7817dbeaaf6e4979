"""Playing the invoice conversation on real servers, and staying up for more."""

import os
import secrets
import shlex
import shutil
import socket
import sysconfig
from pathlib import Path

from turnlog.app.app import App
from turnlog.client import Client
from turnlog.errors import TurnlogError
from turnlog.testing import ScriptedProvider
from turnlog.testing.harness import scripted
from turnlog_services import runtime
from turnlog_services.cli import serving
from turnlog_services.cli.connection import run
from turnlog_services.cli.environment import environment
from turnlog_services.cli.local import LOOPBACK, Installation, installation
from turnlog_services.cli.options import DEFAULT_PORT
from turnlog_services.cli.transcript import Transcript
from turnlog_services.demo import script
from turnlog_services.demo.app import billing
from turnlog_services.logs import configure_logs


def demo(folder: Path, port: int | None, *, once: bool) -> None:
    serving.on_first_signal(serving.interrupt)
    configure_logs(json=False)
    app = App([billing])
    print(
        "The model in this demo is scripted. NATS, Postgres and the services are real.\n",
        flush=True,
    )
    with _listen(port) as listener, installation(app, folder, listener) as local:

        async def ready() -> None:
            local.write_env()
            conversation = await _play(local)
            if not once:
                _invite(local, conversation)
                await local.stay_up()

        async def serve() -> None:
            async with ScriptedProvider(script.reply) as provider:
                served = scripted(app, provider)
                await serving.serve_until_signal(
                    served, local.settings, runtime.SERVICES, listener, ready
                )

        run(serve())


def _listen(port: int | None) -> socket.socket:
    if port is not None:
        return runtime.listen(LOOPBACK, port)
    try:
        return runtime.listen(LOOPBACK, DEFAULT_PORT)
    except TurnlogError:
        return runtime.listen(LOOPBACK, 0)


async def _play(local: Installation) -> str:
    conversation = f"invoice-{secrets.token_hex(3)}"
    async with Client(local.url, local.user_token) as client:
        await client.send(conversation, billing.name, script.QUESTION)
        with Transcript() as transcript:
            async for view in client.follow(conversation):
                transcript.update(view)
    if view.runs[0].status == "failed":
        raise TurnlogError(f"The demo's run failed: {view.runs[0].error}")
    return conversation


def _invite(local: Installation, conversation: str) -> None:
    print(f"\nThe console is at {local.url}")
    local.print_links()
    print("\nOr, in another terminal in this folder:")
    if environment().get("TURNLOG_TOKEN") != local.operator_token:
        print(f"  set -a; . {shlex.quote(str(local.folder / 'env'))}; set +a")
    command = "turnlog" if shutil.which("turnlog") else shlex.quote(os.path.relpath(_program()))
    print(f"  {command} events {conversation}")
    for message, shows in list(script.SUGGESTIONS.items())[1:]:
        print(f'  {command} chat "{message}"  # {shows}')
    print("\nCtrl-C stops.", flush=True)


def _program() -> Path:
    return Path(sysconfig.get_path("scripts"), "turnlog")
