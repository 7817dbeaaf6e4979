from turnlog import Attachment
from turnlog.testing import ScriptedProvider
from turnlog_services.demo import script
from turnlog_services.demo.app import billing


async def test_the_demo_copes_with_regenerating_a_refund_and_with_a_file(turnlog, monkeypatch):
    monkeypatch.setattr(script, "_PACE", 0)
    async with (
        ScriptedProvider(script.reply) as provider,
        turnlog.serve(billing, provider=provider) as app,
    ):
        await app.ask("Refund 50 of INV-2291")
        await app.operator.approve("test", "1.1")
        assert "refunded EUR 50.00" in (await app.user.wait("test")).answer
        view = await app.user.wait("test", (await app.user.regenerate("test")).run)
        assert (view.calls, "will not repeat" in view.answer) == ([], True)
        view = await app.user.ask("test", "billing", "", files=[Attachment(b"%PDF-1.7")])
        assert "I am a script" in view.answer
