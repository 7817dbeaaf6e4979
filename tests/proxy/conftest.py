import pytest

from tests.proxy.program import Program


@pytest.fixture
def program(talk):
    """Its format is the test's `format`, or else Anthropic's."""
    format = talk.agent if talk.agent.startswith("openai") else "anthropic"
    return Program.of(talk.app, talk.id, format)
