"""TLS and credentials, on both of the connections that the services make."""

import base64
import json
import os
import subprocess
from types import SimpleNamespace

import nkeys
import pytest

from tests.cluster.nodes import Node
from tests.crashes.ledger_app import billing
from turnlog import nats_options
from turnlog.errors import TurnlogError
from turnlog.log import broker
from turnlog.log.log import Log
from turnlog.nats_options import NatsOptions
from turnlog.testing import Call, Reply
from turnlog.testing.harness import Harness


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")
    for name in ("ca", "other", "server", "client"):
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        command += f" -subj /CN={name} -keyout {name}.key -out {name}.pem"
        if name in ("server", "client"):
            command += " -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1"
            command += " -addext basicConstraints=CA:FALSE"
        else:
            command += " -addext keyUsage=critical,keyCertSign"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return lambda name: str(folder / name)


def key(prefix):
    return nkeys.from_seed(bytearray(nkeys.encode_seed(os.urandom(32), prefix)))


def jwt(issuer, subject, **claims):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "iat": 1}
    parts = {"typ": "JWT", "alg": "ed25519-nkey"}, body | {"nats": claims | {"version": 2}}
    signed = b".".join(encode(json.dumps(part).encode()) for part in parts)
    return b".".join([signed, encode(issuer.sign(signed))]).decode()


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, pki):
    """A server that wants a client certificate and a user's JWT."""
    folder = tmp_path_factory.mktemp("guarded")
    operator, user = key(nkeys.PREFIX_BYTE_OPERATOR), key(nkeys.PREFIX_BYTE_USER)
    system, account = key(nkeys.PREFIX_BYTE_ACCOUNT), key(nkeys.PREFIX_BYTE_ACCOUNT)
    unlimited = dict.fromkeys(["subs", "data", "payload"], -1)
    limits = unlimited | dict.fromkeys(["conn", "disk_storage", "mem_storage"], -1)
    token = jwt(account, user, type="user", **unlimited)
    text = (
        f"-----BEGIN NATS USER JWT-----\n{token}\n------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n------END USER NKEY SEED------\n"
    )
    # As an editor on Windows saves it.
    (folder / "user.creds").write_text(text, encoding="utf-8-sig", newline="\r\n")
    files = {"cert_file": "server.pem", "key_file": "server.key", "ca_file": "ca.pem"}
    with Node(
        folder / "nats",
        authorization=None,
        tls={name: pki(file) for name, file in files.items()} | {"verify": True, "timeout": 10},
        operator=jwt(operator, operator, type="operator"),
        system_account=system.public_key.decode(),
        resolver="MEMORY",
        resolver_preload={
            system.public_key.decode(): jwt(operator, system, type="account"),
            account.public_key.decode(): jwt(operator, account, type="account", limits=limits),
        },
    ) as node:
        environ = {
            "TURNLOG_NATS_CREDENTIALS": str(folder / "user.creds"),
            "TURNLOG_NATS_CA": pki("ca.pem"),
            "TURNLOG_NATS_CERT": pki("client.pem"),
            "TURNLOG_NATS_KEY": pki("client.key"),
        }
        yield f"tls://127.0.0.1:{node.port}", environ


async def approve_a_refund(local, url, options):
    await Harness(local)._empty_servers()
    harness = Harness(
        SimpleNamespace(nats_url=url, database_url=local.database_url, secret=local.secret)
    )
    harness._used = True
    async with harness.serve(billing, nats=options) as app:
        app.provider.script(Reply(Call("refund", {"ref": "A"})), Reply("Done."))
        (call,) = (await app.ask("Refund A.")).calls
        await app.operator.approve("test", call.id)
        assert (await app.user.wait("test")).calls[0].result == "refunded A"
        return app.conversations.sources.log.partitions


async def test_certificates_and_a_credentials_file(guarded, turnlog_servers, tmp_path, monkeypatch):
    monkeypatch.setenv("LEDGER", str(tmp_path / "ledger"))
    await approve_a_refund(turnlog_servers, guarded[0], NatsOptions.from_env(guarded[1]))


async def test_a_token_and_a_number_of_partitions(turnlog_servers, tmp_path, monkeypatch):
    monkeypatch.setenv("LEDGER", str(tmp_path / "ledger"))
    with Node(tmp_path / "nats", authorization={"token": "t0ken"}) as node:
        url = f"nats://t0ken@127.0.0.1:{node.port}"
        assert await approve_a_refund(turnlog_servers, url, NatsOptions(partitions=2)) == 2
        async with Log.open(url, NatsOptions(partitions=8)) as log:
            assert log.partitions == 2


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"CA": "other.pem"}, "certificate verify failed"),
        ({"CREDENTIALS": ""}, "Authorization Violation"),
        ({"CERT": "", "KEY": ""}, "Cannot reach NATS"),
        ({"CA": "absent"}, "TURNLOG_NATS_CA"),
        ({"KEY": "other.key"}, "TURNLOG_NATS_KEY"),
        ({"CERT": ""}, "without TURNLOG_NATS_CERT"),
        ({"CREDENTIALS": "ca.pem"}, "does not hold a user's JWT"),
        ({"CREDENTIALS": "absent"}, "No such file"),
    ],
)
async def test_a_refusal_names_its_cause(guarded, pki, monkeypatch, changed, cause):
    monkeypatch.setattr(broker, "START_PATIENCE", 1)
    changed = {f"TURNLOG_NATS_{name}": file and pki(file) for name, file in changed.items()}
    with pytest.raises(TurnlogError, match=cause):
        async with Log.open(guarded[0], NatsOptions.from_env(guarded[1] | changed)):
            pass


async def test_a_server_without_tls_is_not_sent_the_password(turnlog_servers, monkeypatch):
    monkeypatch.setattr(broker, "START_PATIENCE", 1)
    with pytest.raises(TurnlogError, match="secure connection"):
        async with Log.open(turnlog_servers.nats_url.replace("nats://", "tls://")):
            pass


@pytest.mark.parametrize(
    "given", ["0", "-1", "1.5", "three", "²", str(nats_options.MAX_REPLICAS + 1)]
)
def test_a_bad_count_is_refused(given):
    with pytest.raises(TurnlogError, match="TURNLOG_REPLICAS must be from 1 to 5"):
        NatsOptions.from_env({"TURNLOG_REPLICAS": given})
