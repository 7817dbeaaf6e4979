"""A turn's claim, with the request that it sends."""

from dataclasses import dataclass

from turnlog.app import prices, vetting
from turnlog.app.agent import Agent, Model
from turnlog.core import events as e
from turnlog.core.conversation import Conversation
from turnlog.core.fitting import fit
from turnlog.core.history import ToolSpec, history
from turnlog.core.request import Request, difference, last_request
from turnlog.providers import build_request
from turnlog.providers.failures import TOO_LONG

_NO_PARAMETERS = {"type": "object", "properties": {}}


@dataclass
class Claim:
    agent: Agent
    model: Model
    # A fork can ask for another model by way of the same provider.
    name: str
    url: str
    instructions: str
    _request: Request | None = None

    def make(
        self, c: Conversation, now: int, requested: e.TurnRequested, worker: str
    ) -> e.TurnStarted | e.RunEnded:
        """Called inside the decision, so that the request is that of the state the claim checks."""
        agent, model, run = self.agent, self.model, c.runs[requested.run]
        tools = list(agent.tools.values())
        front = [tool for tool in run.tools if not agent.has_name(tool.name)]
        specs = [tool.spec for tool in tools]
        specs += (ToolSpec(t.name, t.description, _NO_PARAMETERS | t.parameters) for t in front)
        thinking = not any(turn.blame == "thinking" for turn in c.turns[run.first_turn :])

        def build(cut: e.Cut) -> Request:
            return build_request(
                model.format,
                model=self.name,
                instructions=self.instructions,
                tools=specs,
                history=history(c, cut, agent.max_result_size),
                settings=model.settings,
                thinking=thinking,
            )

        own, listed = self.name == model.name, (model.format, self.url, self.name)
        window = (own and model.context_window) or prices.context_window(*listed)
        sent = last_request(c.turns)
        try:
            fitted = fit(c, build, sent, self.name, window)
        except Exception as error:
            failed = "The request to the model could not be made."
            return e.RunEnded(run.run, "failed", "agent_error", failed, vetting.detail_of(error))
        if fitted is None:
            return e.RunEnded(run.run, "failed", "provider_error", TOO_LONG, c.turns[-1].detail)
        self._request, cut = fitted
        external = [tool.name for tool in tools if tool.options.external]
        return e.TurnStarted(
            turn=requested.turn,
            attempt=requested.attempt,
            worker=worker,
            format=model.format,
            model=self.name,
            request=difference(sent, self._request),
            private_tools=agent.private_tools(c.turns),
            show_thinking=agent.show_thinking,
            prices=(model.price,) if own and model.price else prices.listed(*listed, now),
            external_tools=(*external, *(tool.name for tool in front)),
            cut=cut if cut.before else None,
        )

    def take_body(self) -> bytes:
        """Once, so that a long request is not held for as long as its answer streams."""
        request, self._request = self._request, None
        assert request
        return request.body()
