"""Running an app's services in the test's own process."""

import contextlib
import copy
import dataclasses
import os
from collections.abc import AsyncIterator, Collection, Iterable
from typing import Any

from turnlog.app.agent import Agent, Model
from turnlog.app.app import App
from turnlog.client import Client
from turnlog.core.access import OPERATOR
from turnlog.core.view import View
from turnlog.live.conversations import Conversations
from turnlog.log.broker import Broker
from turnlog.settings import Settings
from turnlog.store.database import Database
from turnlog.testing.provider import ScriptedProvider
from turnlog.tokens import mint_token
from turnlog_services import runtime
from turnlog_services.servers import Servers


def load(app: Agent | Iterable[Agent] | str | os.PathLike[str]) -> App:
    if isinstance(app, str | os.PathLike):
        return App.load(app)
    return App([app] if isinstance(app, Agent) else app)


def scripted(app: App, provider: ScriptedProvider) -> App:
    """The app with every model pointed at the provider, so that no test reaches a real one."""

    def redirect(model: Model) -> Model:
        url = provider.env[f"{'ANTHROPIC' if model.format == 'anthropic' else 'OPENAI'}_BASE_URL"]
        return dataclasses.replace(model, base_url=url, api_key="scripted", headers={})

    agents = [copy.copy(agent) for agent in app.agents.values()]
    for agent in agents:
        agent.models = {id: redirect(model) for id, model in agent.models.items()}
        agent.model = agent.models[agent.model.id]
        agent.fallback = agent.fallback and redirect(agent.fallback)
    return App(agents)


@dataclasses.dataclass
class Served:
    """An app that is running. `user` chats, and `operator` has the app's owner roles too."""

    app: App
    url: str
    settings: Settings
    provider: ScriptedProvider
    conversations: Conversations
    _clients: contextlib.AsyncExitStack

    def __post_init__(self) -> None:
        self.user = self.client("user")
        self.operator = self.client("operator", roles=[OPERATOR, *self.app.owner_roles])

    def token(self, subject: str, **claims: Any) -> str:
        """Takes the keywords of `mint_token`."""
        return mint_token(subject, secret=self.settings.secret, **claims)

    def client(self, subject: str, **claims: Any) -> Client:
        client = Client(self.url, self.token(subject, **claims))
        self._clients.push_async_callback(client.close)
        return client

    async def ask(self, text: str, conversation: str = "test", agent: str | None = None) -> View:
        """As the user, to the first agent by default. Returns when the run ends or waits."""
        return await self.user.ask(conversation, agent or next(iter(self.app.agents)), text)


class Harness:
    def __init__(self, servers: Servers) -> None:
        self.servers = servers
        self._used = False

    async def _empty_servers(self) -> None:
        async with Broker.open(self.servers.nats_url) as broker:
            for stream in await broker.js.streams_info():
                await broker.js.delete_stream(str(stream.config.name))
        async with Database.open(self.servers.database_url) as database:
            await database.fetch("drop schema turnlog cascade")

    @contextlib.asynccontextmanager
    async def serve(
        self,
        app: Agent | Iterable[Agent] | str | os.PathLike[str],
        *,
        provider: ScriptedProvider | None = None,
        only: Collection[str] = runtime.SERVICES,
        **settings: Any,
    ) -> AsyncIterator[Served]:
        """Serve agents, or an app's file or module. A second call in a test finds the same data.

        `settings` are those of `turnlog.settings.Settings`, such as `lease_seconds`.
        """
        if not self._used:
            self._used = True
            await self._empty_servers()
        loaded, servers = load(app), self.servers
        async with contextlib.AsyncExitStack() as stack:
            provider = provider or await stack.enter_async_context(ScriptedProvider())
            defaults: dict[str, Any] = {
                "drain_seconds": 0.1,
                "proxy_anthropic_url": provider.env["ANTHROPIC_BASE_URL"],
                "proxy_openai_url": provider.env["OPENAI_BASE_URL"],
            }
            chosen = Settings(
                nats_url=servers.nats_url,
                database_url=servers.database_url,
                secret=servers.secret,
                **defaults | settings,
            )
            listener = stack.enter_context(runtime.listen("127.0.0.1", 0))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            running = runtime.running(scripted(loaded, provider), chosen, only, listener)
            conversations = await stack.enter_async_context(running)
            yield Served(loaded, url, chosen, provider, conversations, stack)
