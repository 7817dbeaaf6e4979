import asyncio
import json

import httpx2
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.scripted.clients import QUESTION, SCHEMA
from turnlog.testing import (
    Call,
    Cut,
    ErrorFrame,
    Interleave,
    Raw,
    Reply,
    Result,
    Sleep,
    Stall,
    Text,
    Thinking,
    Wait,
)

ARGS = {"id": "INV-2291"}


def only(*formats):
    return pytest.mark.parametrize("client", formats, indirect=True)


async def read_until(chunks, marker, count=1):
    received = b""
    while received.count(marker) < count:
        received += await anext(chunks)
    return received


async def test_the_sdk_reads_a_turn_and_can_send_it_back(provider, client):
    thoughts = Thinking("Look it up."), Thinking(redacted=True)
    calls = Call("get_invoice", ARGS, id="call_31Ab"), Call("get_invoice")
    provider.script(
        Reply(*thoughts, "Let me check.", *calls, input_tokens=7, output_tokens=5), Reply("Paid.")
    )
    first = await client.ask()
    assert (first.thinking, first.text, first.usage) == ("Look it up.", "Let me check.", (7, 5))
    assert first.calls[0] == ("call_31Ab", "get_invoice", ARGS)

    results = [client.result(id) for id, _, _ in first.calls]
    assert (await client.ask([QUESTION, *first.items, *results])).text == "Paid."
    request = provider.requests[1]
    is_error = False if client.format == "anthropic" else None
    assert request.results == [Result("get_invoice", a, "paid", is_error) for a in (ARGS, {})]
    assert (request.format, request.model, request.refused) == (client.format, "m", None)
    assert (request.user_text, request.instructions) == ("Is it paid?", "Be brief.")
    assert request.tools == {"get_invoice": SCHEMA}
    assert json.loads(request.raw) == request.body
    assert not request.closed.is_set()


@only("openai")
async def test_open_blocks_interleave_and_close_in_the_given_order(provider, client):
    text = Text(["Let me check the payment", " status on that invoice."])
    call = Call("get_invoice", ['{"id": "INV-', '2291"}'])
    provider.script(Reply(Interleave(text, call, order=[0, 1, 0, 1], close=[1, 0])))
    assert [
        (frame["output_index"], frame.get("delta") or frame["type"].rpartition(".")[2])
        for frame in await client.frames()
        if "delta" in frame or "item" in frame
    ] == [
        (0, "added"),
        (0, "Let me check the payment"),
        (1, "added"),
        (1, '{"id": "INV-'),
        (0, " status on that invoice."),
        (1, '2291"}'),
        (1, "done"),
        (0, "done"),
    ]


@settings(
    max_examples=10,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(order=st.permutations([0, 0, 1, 1, 2, 2]), close=st.permutations([0, 1, 2]))
async def test_any_interleaving_accumulates_to_the_same_blocks(provider, client, order, close):
    blocks = Thinking("Look up."), Text("One moment."), Call("get_invoice", ARGS, id="a")
    provider.script(Reply(Interleave(*blocks, order=order, close=close)))
    turn = await client.ask()
    assert (turn.thinking, turn.text) == ("Look up.", "One moment.")
    assert turn.calls == [("a", "get_invoice", ARGS)]


async def test_a_token_limit_cuts_the_last_call_in_the_formats_own_way(provider, client):
    provider.script(Reply(Call("write", {"title": "T", "body": "word " * 20}), stop="length"))
    frames = await client.frames()
    if client.format == "anthropic":
        assert "content_block_stop" not in [frame["type"] for frame in frames]
        assert frames[-2]["delta"]["stop_reason"] == "max_tokens"
        text = "".join(frame["delta"]["partial_json"] for frame in frames[2:-2])
    elif client.format == "openai":
        assert frames[-1]["response"]["incomplete_details"] == {"reason": "max_output_tokens"}
        assert frames[-2]["item"]["status"] == "incomplete"
        text = frames[-3]["arguments"]
    else:
        assert frames[-2]["choices"][0]["finish_reason"] == "length"
        calls = [frame["choices"][0]["delta"]["tool_calls"][0] for frame in frames[1:-2]]
        text = "".join(call["function"]["arguments"] for call in calls)
    assert text.startswith('{"title": "T", "body": "word') and "}" not in text


async def test_a_refusal_is_marked_as_one(provider, client):
    provider.script(Reply("No.", stop="refusal"))
    await client.ask()
    marker = b'"stop_reason":"refusal"' if client.format == "anthropic" else b'"refusal":"No."'
    assert marker in provider.requests[0].sent


async def test_only_anthropic_can_pause(provider, client):
    provider.script(Reply("Searching.", stop="pause"))
    if client.format == "anthropic":
        assert (await client.frames())[-2]["delta"]["stop_reason"] == "pause_turn"
    else:
        with pytest.raises(client.module.BadRequestError, match="no stop reason for a pause"):
            await client.ask()


async def test_nul_and_lone_surrogates_are_sent_as_escapes(provider, client):
    provider.script(Reply("a\0b\ud83d c😀"))
    await client.frames()
    assert rb'"a\u0000b\ud83d"' in provider.requests[0].sent
    assert rb'" c\ud83d\ude00"' in provider.requests[0].sent


async def test_a_gate_holds_the_stream_inside_a_block(provider, client):
    gate = asyncio.Event()
    provider.script(Reply(Sleep(0.001), Text(["before", Wait(gate), "after"], pace=0.001)))
    async with client.open() as response:
        chunks = response.iter_bytes()
        received = await read_until(chunks, b"before")
        assert b"after" not in provider.requests[0].sent
        gate.set()
        received += b"".join([chunk async for chunk in chunks])
    assert b"after" in received
    assert received == provider.requests[0].sent


@pytest.mark.parametrize("pings", [None, 0.001])
async def test_a_stall_lasts_until_the_client_hangs_up(provider, client, pings):
    provider.script(Reply(Text(["half", Stall(pings), "never"])))
    async with client.open() as response:
        chunks = response.iter_bytes()
        await read_until(chunks, *((b"ping", 4) if pings else (b"half",)))
        assert not provider.requests[0].closed.is_set()
    await provider.requests[0].closed.wait()
    assert b"never" not in provider.requests[0].sent


async def test_a_cut_delivers_what_came_before_it(provider, client):
    provider.script(Reply(Text(["half", Cut(), "never"])))
    received = b""
    with pytest.raises((httpx2.RemoteProtocolError, client.module.APIConnectionError)):
        async with client.open() as response:
            async for chunk in response.iter_bytes():
                received += chunk
    assert b"half" in received and b"never" not in received
    assert not provider.requests[0].closed.is_set()


async def test_an_error_frame_is_an_error_to_the_sdk(provider, client):
    provider.script(Reply(Text(["half", ErrorFrame(529, "Too busy")])))
    with pytest.raises(client.module.APIError, match="Too busy"):
        await client.ask()


async def test_a_reply_of_raw_bytes_is_sent_with_nothing_added(provider, client):
    provider.script(Reply(Raw(b"data: {"), Raw(b"}\r\n\r\n")))
    async with client.open() as response:
        assert await response.read() == b"data: {}\r\n\r\n"
