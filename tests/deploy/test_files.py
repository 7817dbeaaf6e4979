"""What can be told of deploy/ without Compose, kubectl and nginx."""

import re
import subprocess

import yaml

from tests.deploy.image import DEPLOY, instructions
from tests.docs.pages import ROOT, blocks
from turnlog.settings import Settings
from turnlog_services.runtime import SERVICES

COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
OBJECTS = [o for path in DEPLOY.glob("kubernetes/*") for o in yaml.safe_load_all(path.read_text())]
PODS = {
    o["metadata"]["name"]: o["spec"]["template"]["spec"] for o in OBJECTS if "template" in o["spec"]
}


def test_the_image_is_not_root_and_its_builder_gets_only_what_it_copies():
    assert [rest for verb, rest in instructions() if verb == "USER"] == ["10001"]
    copies = (rest for verb, rest in instructions() if verb == "COPY" and "--from" not in rest)
    sources = {source for each in copies for source in each.split()[:-1]} - {"--chmod=644"}
    ignored = (ROOT / ".dockerignore").read_text()
    assert "\n*\n" in ignored and sources == set(re.findall(r"(?m)^!(.*)", ignored))
    assert all((ROOT / source).exists() for source in sources)


def test_each_service_runs_apart_and_has_time_to_drain():
    for name in SERVICES:
        assert COMPOSE[name]["command"].endswith(f"--only {name}")
        assert PODS[name]["containers"][0]["args"] == ["--only", name]
        assert (
            int(COMPOSE[name]["stop_grace_period"].removesuffix("s")) > Settings.drain_seconds + 5
        )
    assert PODS["each"]["terminationGracePeriodSeconds"] > Settings.drain_seconds + 10


def test_only_the_edge_is_published_and_no_secret_is_shipped():
    assert [name for name, service in COMPOSE.items() if "ports" in service] == ["edge"]
    assert not [o for o in OBJECTS if o["kind"] in ("Secret", "Ingress") or "type" in o["spec"]]
    uses = re.findall(r"\$\{\w*(?:PASSWORD|SECRET)(..)", (DEPLOY / "compose.yaml").read_text())
    assert set(uses) == {":?"}


def test_the_image_is_readable_whatever_the_umask_of_the_checkout():
    steps = instructions()
    last_stage = steps[max(n for n, (verb, _) in enumerate(steps) if verb == "FROM") :]
    copies = [rest for verb, rest in last_stage if verb == "COPY" and "--from" not in rest]
    assert copies and all(each.startswith("--chmod=644 ") for each in copies)
    # A folder that COPY made would get that mode too.
    assert last_stage.index(["WORKDIR", "/app"]) < last_stage.index(["COPY", copies[0]])


def test_no_log_of_compose_grows_without_end():
    assert all(service["logging"] == {"driver": "local"} for service in COMPOSE.values())


def test_nginx_shares_its_network_with_the_gateway_alone():
    (network,) = COMPOSE["edge"]["networks"]
    assert {name for name, s in COMPOSE.items() if network in s["networks"]} == {"edge", "gateway"}


def test_a_full_disk_neither_restarts_a_node_of_nats_nor_makes_it_forget():
    (nats,) = PODS["nats"]["containers"]
    assert "healthz" not in nats["livenessProbe"]["httpGet"]["path"]
    assert tuple(map(int, re.findall(r"\d+", nats["image"]))) >= (2, 15)


def test_the_volumes_of_nats_are_named_after_its_version():
    (nats,) = PODS["nats"]["containers"]
    (store,) = (each["name"] for each in nats["volumeMounts"] if each["mountPath"] == "/data")
    claims = [c for o in OBJECTS for c in o["spec"].get("volumeClaimTemplates", ())]
    assert store in [claim["metadata"]["name"] for claim in claims]
    assert re.findall(r"\d+", store) == re.findall(r"\d+", nats["image"])[:2]


def test_the_documented_secrets_are_private_and_never_replaced(tmp_path):
    (tmp_path / "deploy").mkdir()
    script = f"umask 022\n{blocks(ROOT / 'docs/deploy.md', 'sh')[0]}\numask"

    def run():
        done = subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
        assert done.stdout == "0022\n"
        return (tmp_path / "deploy/.env").read_text()

    assert run() == run() != ""
    assert [path.stat().st_mode & 0o777 for path in (tmp_path / "deploy").iterdir()] == [0o600] * 2
