"""The model garbles values, so these tests assert only structure."""

import pytest

from turnlog import Agent, Client, Model, mint_token, tool
from turnlog.app.app import App
from turnlog.settings import Settings
from turnlog_services import runtime

PROMPT = 'Call the tool get_invoice with id "INV-2291". Answer with <tool_call>.'


@pytest.mark.parametrize("format", ["anthropic", "openai", "openai-chat"])
async def test_a_real_model_calls_a_tool_and_takes_its_result(llama, turnlog_servers, format):
    looked_up = []

    @tool(read_only=True)
    async def get_invoice(id: str) -> dict[str, str]:
        """Look up an invoice."""
        looked_up.append(id)
        return {"status": "paid"}

    base_url = llama.url if format == "anthropic" else f"{llama.url}/v1"
    model = Model(f"{format}:{llama.model}", base_url=base_url, api_key="unused")
    app = App([Agent("billing", model, tools=[get_invoice], max_turns=2)])
    servers = turnlog_servers
    settings = Settings(
        nats_url=servers.nats_url, database_url=servers.database_url, secret=servers.secret
    )
    token = mint_token("olga", roles=["operator"], secret=servers.secret)
    with runtime.listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with runtime.running(app, settings, listener=listener), Client(url, token) as client:
            view = await client.ask(format, "billing", PROMPT)

    call = view.calls[0]
    assert (call.name, call.state, call.result) == ("get_invoice", "succeeded", {"status": "paid"})
    assert call.args == {"id": looked_up[0]}
    # The server accepted the request that holds the call and its result, and the model went on.
    _, asking, answering = view.turns
    assert asking.status == "complete"
    assert answering.status in ("complete", "truncated")
    assert any(block.turn == answering.turn for block in view.blocks)
