import base64
import random

import pytest

from tests.runs.talk import agents, every_format
from turnlog import Attachment, export, tool, wire
from turnlog.errors import Invalid, NotFound, TooLarge
from turnlog.testing import Call, HttpError, Reply

PNG = Attachment(b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(1_500_000), "scan.png")
PDF = Attachment(b"%PDF-1.7 invoice", 'a "b"\r\n.pdf')
CHART = Attachment(b"GIF89a chart")


@tool(read_only=True)
def chart() -> dict[str, object]:
    """Draw a chart."""
    return {"title": "Sales", "pages": [CHART, PDF]}


@tool(read_only=True, private=True)
def secret() -> Attachment:
    """Draw a secret."""
    return CHART


AGENTS = agents(chart, secret)


def encoded(attachment):
    return base64.b64encode(attachment.data).decode()


def parts(format, attachment):
    data, kind = encoded(attachment), attachment.file.media_type
    url, is_pdf = f"data:{kind};base64,{data}", kind == "application/pdf"
    named = {"filename": attachment.file.name, "file_data": url}
    source = {"type": "base64", "media_type": kind, "data": data}
    return {
        "anthropic": {"type": "document" if is_pdf else "image", "source": source},
        "openai": {"type": "input_file", **named}
        if is_pdf
        else {"type": "input_image", "image_url": url, "detail": "auto"},
        "openai-chat": {"type": "file", "file": named}
        if is_pdf
        else {"type": "image_url", "image_url": {"url": url}},
    }[format]


def holds(value, wanted):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value == wanted or any(holds(each, wanted) for each in inner)


@every_format
async def test_files_reach_the_model_in_its_form_and_are_stored_once(talk, format):
    talk.script(Reply(Call("chart")), Reply("Seen."), Reply("Again."))
    await talk.ask("Look.", files=[PNG])
    view = await talk.ask("", files=[PNG])
    assert [holds(talk.requests[1].body, parts(format, a)) for a in (PNG, CHART, PDF)] == [True] * 3
    assert talk.requests[2].raw.count(encoded(PNG).encode()) == 2
    assert [b.file for b in view.blocks if b.kind == "other"] == [PNG.file, PNG.file]
    assert view.calls[0].files == [CHART.file, PDF.file]
    assert await talk.user.file(talk.id, PNG.file.id) == PNG.data

    async with talk.operator.open("GET", f"/v1/conversations/{talk.id}/turns/4/request") as sent:
        assert await sent.read() == talk.requests[2].raw
    assert len(await talk.operator.export(talk.id)) < len(PNG.data) * 1.4


async def test_a_text_cannot_pass_for_a_file(talk):
    talk.script(Reply("."))
    text = f'"file\\/{PDF.file.id}" file/{PDF.file.id} file\\\\/{PDF.file.id}'
    await talk.ask(text, files=[PDF])
    assert talk.requests[0].user_text == text


async def test_a_file_is_shown_only_to_those_whose_view_has_it(talk):
    talk.script(Reply(Call("secret")), Reply("."))
    assert (await talk.ask(files=[PDF])).calls[0].files == []
    assert await talk.operator.file(talk.id, CHART.file.id) == CHART.data
    for client, file in [(talk.user, CHART), (talk.app.client("eve"), PDF), (talk.operator, PNG)]:
        with pytest.raises(NotFound):
            await client.file(talk.id, file.file.id)
    async with talk.user.open("GET", f"/v1/conversations/{talk.id}/files/{PDF.file.id}") as got:
        assert got.headers["content-disposition"].endswith("a%20%22b%22%0D%0A.pdf")
        assert "sandbox" in got.headers["content-security-policy"]


@pytest.mark.parametrize(
    ("data", "error"),
    [(b"<svg onload=alert(1)>", Invalid), (b"", Invalid), (b"%PDF-" + bytes(20 << 20), TooLarge)],
    ids=["svg", "empty", "large"],
)
async def test_other_files_are_refused_by_name(talk, data, error):
    body = wire.MessageBody(talk.agent, "Look.", files=[wire.Upload(data, "x.png")])
    with pytest.raises(error, match=r"x\.png"):
        await talk.user.request("POST", f"/v1/conversations/{talk.id}/messages", dict, body)


@every_format
async def test_a_file_that_the_provider_refuses_does_not_end_the_conversation(talk, format):
    def model(request):
        refuse = encoded(CHART).encode() in request.raw
        return HttpError(400, "Could not process image") if refuse else Reply("Fine.")

    talk.script(model)
    assert (await talk.ask("Look.", files=[CHART])).answer == "Fine."
    assert "could not be given to you" in talk.requests[1].user_text
    assert (await talk.ask("And this?", files=[PDF])).answer == "Fine."
    assert holds(talk.requests[2].body, parts(format, PDF))


async def test_copies_take_their_files_along(talk):
    talk.script(Reply(Call("chart")), Reply("."), Reply(Call("chart")), lambda _: Reply("."))
    await talk.ask(files=[PNG])
    forked = await talk.operator.fork(talk.id, 1)
    assert (await talk.operator.wait(forked.id)).calls[0].source == "recorded"
    assert talk.requests[-1].raw.count(encoded(CHART).encode()) == 1

    data, copy = await talk.operator.export(talk.id), talk.another()
    await talk.operator.import_file(data, id=copy.id)
    await copy.ask()
    assert all(encoded(each).encode() in talk.requests[-1].raw for each in (PNG, CHART, PDF))
    with pytest.raises(Invalid, match="does not match its id"):
        export.read(data.replace(encoded(CHART).encode(), base64.b64encode(b"GIF89a other")))
