"""What can be told of deploy/ without Compose, kubectl and nginx."""

import re

import yaml

from tests.deploy.image import DEPLOY, instructions
from tests.docs.pages import ROOT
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
    sources = {source for each in copies for source in each.split()[:-1]}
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
