"""The documented limits and identity settings are those of the code."""

import dataclasses
import re
from pathlib import Path

import msgspec
import pytest

from turnlog import wire
from turnlog.app import vetting
from turnlog.core import files, jsontext, runs
from turnlog.errors import TurnlogError
from turnlog.live import frames
from turnlog.oidc import Oidc
from turnlog.settings import Settings
from turnlog_services.dispatcher import attempt
from turnlog_services.gateway import copies, heads, http, unsent

DOCS = Path(__file__).parents[2] / "docs"
SERVERS = {"TURNLOG_NATS_URL": "unused", "TURNLOG_DATABASE_URL": "unused"}
ROWS = re.findall(
    r"^\| (.+?) \| ([\d,]+) ?(Ki|Mi|).*? \| .+? \| `?(\w*)`? ?\|$",
    (DOCS / "limits.md").read_text(),
    re.MULTILINE,
)


def test_the_table_has_the_codes_figures():
    message = {f.name: f.type for f in msgspec.inspect.type_info(wire.MessageBody).fields}
    defaults = Settings.from_env(SERVERS)
    units = {"": 1, "Ki": 1 << 10, "Mi": 1 << 20}
    assert {what: int(n.replace(",", "")) * units[unit] for what, n, unit, _ in ROWS} == {
        "URL and headers of a request, the proxy's too": heads.MAX_HEAD_BYTES,
        "Body of a message or a result": http.MAX_UPLOAD_BYTES,
        "Body of an import": copies.MAX_IMPORT_BYTES,
        "Any other body": http.MAX_BODY_BYTES,
        "JSON values in a message or a result": http.MAX_UPLOAD_BYTES // http.BYTES_PER_VALUE,
        "JSON values in an imported history": copies.MAX_IMPORT_BYTES // http.BYTES_PER_VALUE,
        "JSON values in any other body": http.MAX_BODY_BYTES // http.BYTES_PER_VALUE,
        "A decision, with its edit": 1 << 20,  # NATS's default, which test_edges runs into.
        "Text of a message": message["text"].max_length,
        "One attachment": files.MAX_BYTES,
        "Attachments of a message or a result": message["files"].max_length,
        "Tools offered with a message": message["tools"].max_length,
        "Comment": msgspec.inspect.type_info(wire.Comment).max_length,
        "JSON depth": jsontext.MAX_DEPTH,
        "Arguments of a call": vetting.MAX_ARGUMENT_SIZE,
        "Result of a tool": attempt.MAX_RESULT_BYTES,
        "Progress of a tool": attempt.MAX_PROGRESS_BYTES,
        "One frame from a provider": frames.MAX_FRAME_BYTES,
        "One response from a provider": frames.MAX_TURN_BYTES,
        "Queued messages of a conversation": runs.MAX_QUEUED,
        "Requests of a caller in a second": defaults.max_requests_per_second,
        "Open streams of a caller": defaults.max_viewers,
        "Active runs of a caller": defaults.max_active_runs,
        "Large updates that a gateway's viewers have yet to read": unsent.MAX_UNSENT_BYTES,
    }


def test_each_setting_is_read():
    variables = [variable for *_, variable in ROWS if variable]
    assert len(variables) == 3
    for variable in variables:
        name = variable.removeprefix("TURNLOG_").lower()
        assert getattr(Settings.from_env(SERVERS | {variable: "7"}), name) == 7
        with pytest.raises(TurnlogError, match=variable):
            Settings.from_env(SERVERS | {variable: "0"})


def test_the_identity_page_has_every_setting_and_its_example_works():
    page = (DOCS / "identity.md").read_text()
    listed = re.findall(r"^\| `TURNLOG_OIDC_(\w+)`", page, re.MULTILINE)
    assert listed == [field.name.upper() for field in dataclasses.fields(Oidc)]
    oidc = Oidc.from_env(dict(re.findall(r"^(TURNLOG_\w+)=(.+)", page, re.MULTILINE)))
    claims = {"sub": "a", "exp": 1, "org": {"id": "acme"}, "realm_access": {"roles": ["support"]}}
    ours = oidc.translate(claims | {"aud": "turnlog"})
    assert (ours["tenant"], ours["roles"]) == ("acme", ["operator"])
