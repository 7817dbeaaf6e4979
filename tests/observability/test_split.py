"""Traces, metrics and logs of services in processes of their own."""

import json
from pathlib import Path

import aiohttp

from tests.crashes import cluster as clusters
from tests.crashes.cluster import until
from tests.observability.receiver import metric, reaches, scrape
from turnlog import mint_token
from turnlog.testing import Call, HttpError, Reply

SECRET = "hunter2"
TRACE, CALLER = "ab" * 16, "cd" * 8


async def send(cluster, gateway, id, traceparent):
    token = mint_token("user", secret=cluster.servers.secret)
    headers = {"authorization": f"Bearer {token}", "traceparent": traceparent}
    url, body = (
        f"{gateway.url}/v1/conversations/{id}/messages",
        {"agent": "billing", "text": SECRET},
    )
    async with aiohttp.request("POST", url, json=body, headers=headers, raise_for_status=True):
        pass


async def test_a_wait_across_a_restart_is_one_trace_counted_once_and_logged_by_ids(
    cluster, receiver, monkeypatch
):
    monkeypatch.setattr(clusters, "APP", Path(__file__).with_name("app.py"))
    monkeypatch.setenv("ANTHROPIC_LOG", "debug")
    services = await cluster.start("gateway,approvals", "ingest", "dispatcher", "projector")
    gateway, urls = services[0], [service.url for service in services]
    user, boss = cluster.client(gateway), cluster.client(gateway, "boss", ["finance"])
    given = {"id": SECRET}
    cluster.provider.script(
        Reply("Checking.", Call("lookup", given), input_tokens=5),
        Reply(Call("refund", given), input_tokens=6),
        Reply("Done.", input_tokens=7),
    )
    await send(cluster, gateway, "c", f"00-{TRACE}-{CALLER}-01")
    await user.wait("c")
    await until(lambda: len(receiver.spans) == 4)
    await reaches(urls, "spans_total", 3, outcome="exported")
    await reaches(urls, "waiting_approvals", 1)
    assert await metric(urls, "tokens_total", type="input") == 11
    assert await metric(urls, "calls_total", tool="lookup", outcome="succeeded") == 1

    for service in services:
        service.kill()
        service.start()
    await cluster.ready()
    await boss.approve("c", "2.0")
    run = (await user.wait("c")).runs[0]
    await receiver.trace(run)
    await until(lambda: any(span.name == "bank" for span in receiver.spans))
    names = {span.id: span.name for span in receiver.spans} | {CALLER: "caller"}
    assert sorted((span.name, names[span.parent]) for span in receiver.spans) == [
        ("approval refund", "invoke_agent billing"),
        ("bank", "execute_tool refund"),
        *[("chat m", "invoke_agent billing")] * 3,
        ("execute_tool lookup", "invoke_agent billing"),
        ("execute_tool refund", "invoke_agent billing"),
        ("invoke_agent billing", "caller"),
        ("query", "execute_tool lookup"),
    ]
    assert {span.trace for span in receiver.spans} == {TRACE} == {run.trace_id}
    assert not receiver.has_duplicates()
    await reaches(urls, "waiting_approvals", 0)
    counted = ("runs_total", "calls_total", "turns_total", "time_to_first_text_seconds_count")
    assert [await metric(urls, name) for name in counted] == [1, 1, 1, 1]

    # The caller does not sample this one, so neither do we, nor its tool.
    calls = Call("lookup", given), Call("broken", given), Call(SECRET)
    cluster.provider.script(Reply(*calls), HttpError(400, SECRET), Reply("Fine."))
    await send(cluster, gateway, "c", f"00-{'ef' * 16}-{CALLER}-00")
    await user.wait("c", 1)
    await receiver.trace((await user.ask("c", "billing", "Again.")).runs[2])
    assert len(receiver.spans) == 11
    assert await metric(urls, "calls_total", tool="unknown", reason="unknown_tool") == 1
    assert SECRET not in repr(await scrape(*urls))

    text = "".join(service.log.read_text() for service in services)
    lines = {line["event"]: line for line in map(json.loads, reversed(text.splitlines()))}
    for event, call in (("looking", "1.1"), ("calling the bank", "2.0")):
        assert [lines[event][key] for key in ("conversation", "call", "trace_id")] == [
            "c",
            call,
            TRACE,
        ]
    assert lines["tool_failed"]["trace_id"] == lines["run_failed"]["trace_id"] == "ef" * 16
    assert SECRET not in text and cluster.servers.secret not in text
