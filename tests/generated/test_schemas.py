"""What a running gateway sends, against `schemas/`. FUZZ_EXAMPLES lengthens the search."""

import asyncio
import json
import os
from pathlib import Path

import aiohttp
import jsonschema
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from tests.changes.stream import billing, model, read
from turnlog import Attachment

SCHEMAS = Path(__file__).parents[2] / "schemas"
AGENTS = [billing]
EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 8))
NEVER_ENDS = "/v1/conversations/{id}/updates"


def load(name):
    return json.loads((SCHEMAS / f"{name}.json").read_text())


def validate(name, *documents):
    validator = jsonschema.Draft202012Validator(load(name))
    assert documents
    for document in documents:
        validator.validate(document)


@pytest.fixture(scope="module")
async def app(shared_app):
    app = shared_app
    app.provider.script(model)
    for name in ("c1", "c2"):
        receipt = Attachment(b"GIF89a", "receipt.gif")
        await app.user.ask(name, "billing", 'refund {"id": "A", "amount": 5}', files=[receipt])
    await app.operator.approve("c1", "1.1")
    file = (await app.user.wait("c1")).blocks[1].file.id
    app.real = {
        "id": "c1",
        "other": "c2",
        "call": "1.1",
        "turn": 1,
        "agent": "billing",
        "file": file,
    }
    await read(app)
    token = app.token("user", roles=["operator", "finance"])
    app.headers = {"Authorization": f"Bearer {token}"}
    return app


def operations():
    found = schemathesis.openapi.from_dict(load("openapi")).get_all_operations()
    return [each.ok() for each in found if each.ok().path != NEVER_ENDS]


async def test_views_events_and_updates_fit_their_schemas(app):
    async with aiohttp.ClientSession(app.url, headers=app.headers) as http:
        streamed = await http.post(
            "/v1/conversations/c3/messages",
            json={"agent": "billing", "text": "lookup"},
            headers={"Accept": "text/event-stream"},
        )
        lines = (await streamed.text()).split("\n")
        validate("update", *(json.loads(line[5:]) for line in lines if line.startswith("data:")))
        for name in ("c1", "c2"):
            validate("view", await (await http.get(f"/v1/conversations/{name}")).json())
        page = await (await http.get("/v1/conversations/c1/events")).json()
        validate("event", *page["events"])


async def test_each_change_fits_the_one_asyncapi_channel_of_its_subject(app):
    document = load("asyncapi")
    for change in await read(app, "c1"):
        family, state = change["kind"].split(".")
        (payload,) = [
            channel["messages"]["change"]["payload"]
            for channel in document["channels"].values()
            if channel["address"].endswith(f".{family}.{{state}}")
            and state in channel["parameters"]["state"]["enum"]
        ]
        validator = jsonschema.Draft202012Validator(
            payload | {"components": document["components"]}
        )
        validator.validate(change)
        assert not validator.is_valid(change | {"item": {}})


async def test_real_answers_fit_the_openapi_document(app):
    def check():
        for operation in operations():
            if operation.method.lower() == "get":
                names = {k: v for k, v in app.real.items() if f"{{{k}}}" in operation.path}
                case = operation.Case(path_parameters=names)
                response = case.call(app.url, headers=app.headers)
                assert response.status_code in (200, 204), (operation.label, response.text)
                case.validate_response(response, checks=[response_schema_conformance])

    await asyncio.to_thread(check)


@pytest.mark.timeout(120 + 10 * EXAMPLES)
async def test_generated_requests_cause_no_server_error(app):
    def fuzz(operation):
        cases = [operation.as_strategy(mode) for mode in schemathesis.GenerationMode]

        @seed(1)
        @settings(
            max_examples=EXAMPLES,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(st.one_of(cases), st.booleans())
        def run(case, made_up):
            if not made_up:
                case.path_parameters = {n: app.real[n] for n in case.path_parameters or {}}
            response = case.call(app.url, headers=app.headers, timeout=30)
            checks = [not_a_server_error]
            checks += [response_schema_conformance] if response.status_code < 300 else []
            case.validate_response(response, checks=checks)

        run()

    failures = []
    # Whatever came after an erasure would only meet 404.
    for operation in sorted(operations(), key=lambda each: each.method.lower() == "delete"):
        try:
            await asyncio.to_thread(fuzz, operation)
        except BaseExceptionGroup as error:
            failures.append(f"{operation.label}: {error.exceptions}")
    assert failures == []
