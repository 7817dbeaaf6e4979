"""Talking to an agent from a terminal."""

import contextlib
import secrets
import sys
from dataclasses import dataclass
from importlib import import_module
from typing import cast, get_args

from turnlog.attachment import Attachment
from turnlog.client import Client
from turnlog.core.runs import WhenBusy
from turnlog.core.view import View
from turnlog.errors import Invalid, NotFound, Unauthorized
from turnlog_services.cli.connection import with_client
from turnlog_services.cli.environment import CHATS_AS, environment
from turnlog_services.cli.output import note, print_json
from turnlog_services.cli.transcript import Transcript, waiting_calls


@dataclass
class Chat:
    conversation: str | None
    agent: str | None
    model: str | None
    when_busy: str
    tenant: str | None
    json: bool
    # They go with the first message.
    files: list[Attachment]

    def __post_init__(self) -> None:
        if self.when_busy not in get_args(WhenBusy):
            raise Invalid(f"--when-busy must be one of: {', '.join(get_args(WhenBusy))}.")
        self._id = secrets.token_hex(4) if self.conversation is None else self.conversation
        self._view = View(self._id)
        self._transcript: Transcript | None = None
        self._run: int | None = None
        self._agent, owner = with_client(self.tenant, self._look)
        self._token = _token_for(owner)

    async def _look(self, client: Client) -> tuple[str, str | None]:
        """The agent to talk to, and whose conversation it is so far."""
        if self.conversation is not None:
            with contextlib.suppress(NotFound):
                runs = (await client.view(self._id)).runs
                return self.agent or runs[-1].agent, runs[0].user
        names = [self.agent] if self.agent else [each.name for each in await client.agents()]
        if len(names) > 1:
            raise Invalid(f"Name an agent with --agent. The app has: {', '.join(names)}.")
        return names[0], None

    def once(self, text: str) -> bool:
        """Returns whether the run has not failed."""
        self._exchange(text)
        if self.conversation is None:
            note(f"To go on: turnlog chat -c {self._id}")
        return self._view.runs[self._run or 0].status != "failed"

    def interact(self) -> None:
        with contextlib.suppress(ImportError):
            import_module("readline")
        note(f"Conversation {self._id} with {self._agent}. Ctrl-D leaves.")
        while True:
            try:
                text = input("> ").strip()
            except EOFError:
                note("")
                return
            if text or self._run is not None:
                self._exchange(text or None)
            if waiting_calls(self._view):
                note("Press Enter to see what has happened since.")

    def _exchange(self, text: str | None) -> None:
        """Send a message, or with None only catch up."""
        try:
            with_client(self.tenant, lambda client: self._follow(client, text), token=self._token)
        except KeyboardInterrupt:
            if self._run is not None:
                note(f"The run goes on. To stop it: turnlog cancel {self._id}")
            raise
        status = self._view.runs[self._run or 0].status
        if status == "queued":
            note("Your message is queued behind a run that waits for a decision.")
        elif status == "failed":
            note(f"The run failed. For details: turnlog show {self._id}")
        for call in waiting_calls(self._view):
            note(f"Its owner decides with: turnlog approve {self._id} {call.id} (or reject)")

    async def _follow(self, client: Client, text: str | None) -> None:
        if text is not None:
            when_busy = cast(WhenBusy, self.when_busy)
            files, self.files = self.files, []
            sent = client.send(
                self._id, self._agent, text, model=self.model, when_busy=when_busy, files=files
            )
            self._run = (await sent).run
        self._transcript = self._transcript or Transcript(run=self._run or 0, messages=False)
        with self._transcript as transcript:
            async for update in client.advance(self._view, self._run):
                if self.json:
                    print_json(update)
                else:
                    transcript.update(self._view)


def _token_for(owner: str | None) -> str | None:
    """Nobody approves their own request, so the operator of `dev` chats as its other person."""
    from turnlog.tokens import mint_token, verify_token

    settings = environment()
    if not (secret := settings.get("TURNLOG_SECRET")):
        return None
    try:
        caller = verify_token(settings["TURNLOG_TOKEN"], secret).user
    except Unauthorized:
        return None
    subject = caller.context.get(CHATS_AS)
    if subject is None or owner == caller.subject:
        return None
    return mint_token(subject, tenant=caller.tenant, secret=secret)


def read_message() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n").strip()
    except UnicodeError as error:
        raise Invalid(f"The message on standard input is not UTF-8: {error}") from None
