"""The containers that Compose and kubectl make of deploy/."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import yaml

from tests.deploy.containers import Container
from tests.deploy.image import DEPLOY


def compose(*arguments, **variables):
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    command = [*program, "--env-file", os.devnull, *arguments]
    known = {name: os.environ[name] for name in ("PATH", "HOME")} | variables
    return subprocess.run(command, cwd=DEPLOY, env=known, capture_output=True, text=True)


def _seconds(duration):
    minutes, seconds = re.fullmatch(r"(?:(\d+)m)?(\d+)s", duration).groups(0)
    return 60 * int(minutes) + int(seconds)


def of_compose(secrets):
    config = compose("config", "--format", "json", "--no-env-resolution", **secrets)
    assert config.returncode == 0, config.stderr
    for name, service in json.loads(config.stdout)["services"].items():
        bound = (each for each in service["volumes"] if each["type"] == "bind")
        check = service.get("healthcheck")
        yield Container(
            name,
            service["command"],
            service.get("environment", {}),
            {each["target"]: Path(each["source"]).read_text() for each in bound},
            [check["test"][1:] if check else service["ports"][0]["target"]],
            _seconds(service.get("stop_grace_period", "10s")),
        )


def kustomized():
    return subprocess.check_output(["kubectl", "kustomize", DEPLOY], text=True)


def _variables(container, pod, secrets):
    found = {}
    for each in container.get("env", ()):
        match each:
            case {"value": text}:
                value = re.sub(r"\$\((\w+)\)", lambda m: found[m[1]], text)
            case {"valueFrom": {"secretKeyRef": {"name": "turnlog", "key": key}}}:
                value = secrets[key]
            case _:
                assert each["valueFrom"] == {"fieldRef": {"fieldPath": "metadata.name"}}
                value = pod
        found[each["name"]] = value
    return found


def _probes(container):
    ports = {each["name"]: each["containerPort"] for each in container.get("ports", ())}
    for kind in ("startupProbe", "readinessProbe", "livenessProbe"):
        match container.get(kind):
            case {"httpGet": get}:
                yield ports[get["port"]], get["path"]
            case {"tcpSocket": socket}:
                yield ports[socket["port"]]


def of_kubernetes(secrets):
    """One pod of each Deployment, and all of a StatefulSet's."""
    objects = list(yaml.safe_load_all(kustomized()))
    maps = {each["metadata"]["name"]: each["data"] for each in objects if "data" in each}
    for each in (each for each in objects if "template" in each.get("spec", {})):
        name, pod = each["metadata"]["name"], each["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        files = {
            f"{mounts[volume['name']]}/{file}": text
            for volume in pod["volumes"]
            if "configMap" in volume
            for file, text in maps[volume["configMap"]["name"]].items()
        }
        count = each["spec"].get("replicas", 1) if each["kind"] == "StatefulSet" else 1
        for host in [f"{name}-{n}" for n in range(count)] if count > 1 else [name]:
            yield Container(
                host,
                container.get("command", []) + container.get("args", []),
                _variables(container, host, secrets),
                files,
                list(_probes(container)),
                pod.get("terminationGracePeriodSeconds", 30),
            )
