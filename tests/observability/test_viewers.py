"""A real Prometheus and a real Phoenix. `make test-viewers` installs them and runs this."""

import asyncio
import contextlib
import itertools
import json
import os
import re
import subprocess
from pathlib import Path

import aiohttp
import pytest

from tests.crashes.cluster import free_port, until
from turnlog import Agent, Approval, tool
from turnlog.testing import Call, Reply

DEPLOY = Path(__file__).parents[2] / "deploy"

pytestmark = [
    pytest.mark.skipif("TURNLOG_VIEWERS" not in os.environ, reason="run by make test-viewers"),
    pytest.mark.timeout(600),
]


@tool(approval=Approval(owner="finance"))
def refund(id: str) -> str:
    return "refunded"


AGENT = Agent("billing", "anthropic:m", tools=[refund])


async def play(app, id):
    app.provider.script(Reply("One moment.", Call("refund", {"id": "1"})), Reply("Done."))
    await app.ask("Refund it.", id)
    await app.operator.approve(id, "1.1")
    return await app.user.wait(id)


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield
        finally:
            process.kill()


async def get(url, **params):
    with contextlib.suppress(aiohttp.ClientError):
        async with aiohttp.request("GET", url, params=params, raise_for_status=True) as response:
            return await response.text()


async def test_prometheus_scrapes_and_every_query_has_data(turnlog, tmp_path):
    subprocess.run(
        ["promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml"], check=True
    )
    panels = json.loads((DEPLOY / "grafana/turnlog.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = (DEPLOY / "prometheus/alerts.yml").read_text()
    queries += set(re.findall(r"turnlog_\w+", rules))
    address = f"127.0.0.1:{free_port()}"
    async with turnlog.serve(AGENT) as app:
        config = (DEPLOY / "prometheus/prometheus.yml").read_text().replace("15s", "1s")
        config = re.sub(r"127.0.0.1:\d+", app.url.removeprefix("http://"), config)
        (tmp_path / "prometheus.yml").write_text(config)
        (tmp_path / "alerts.yml").write_text(rules)
        numbers = itertools.count()

        async def has_data(query):
            query = query.replace("$__rate_interval", "1m")
            answer = await get(f"http://{address}/api/v1/query", query=query)
            found = json.loads(answer)["data"]["result"] if answer else []
            if any(each["value"][1] != "NaN" for each in found):
                return True
            await play(app, f"c{next(numbers)}")
            await asyncio.sleep(0.5)
            return False

        places = "--config.file=prometheus.yml", "--storage.tsdb.path=data"
        with running("prometheus", *places, f"--web.listen-address={address}", cwd=tmp_path):
            for query in queries:
                await until(lambda query=query: has_data(query))
        text = await get(f"{app.url}/metrics")
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


async def test_phoenix_shows_agent_model_and_tool_spans(turnlog, tmp_path, monkeypatch):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "PHOENIX_HOST": "127.0.0.1",
        "PHOENIX_PORT": str(port),
        # Phoenix opens this one on every interface, whatever its host is.
        "PHOENIX_GRPC_PORT": str(free_port()),
        "PHOENIX_WORKING_DIR": str(tmp_path),
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    }
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)

    async def shown():
        answer = await get(f"{url}/v1/projects/default/spans")
        spans = json.loads(answer)["data"] if answer else []
        return len(spans) == 5 and spans

    with running(
        Path(os.environ["TURNLOG_VIEWERS"], "phoenix/bin/phoenix"), "serve", env=variables
    ):
        async with turnlog.serve(AGENT) as app:
            # Phoenix is still starting, so these spans wait for it.
            view = await play(app, "c")
            spans = await until(shown, 500)
    kinds = sorted((span["name"], span["span_kind"]) for span in spans)
    assert [kind for kind in kinds if kind[0] != "approval refund"] == [
        ("chat m", "LLM"),
        ("chat m", "LLM"),
        ("execute_tool refund", "TOOL"),
        ("invoke_agent billing", "AGENT"),
    ]
    (root,) = (span for span in spans if not span["parent_id"])
    assert {span["parent_id"] for span in spans} == {None, root["context"]["span_id"]}
    assert {span["context"]["trace_id"] for span in spans} == {view.runs[0].trace_id}
