"""Whether NATS and its streams keep what they acknowledge, and let only one of two writers win."""

import re
from collections.abc import Iterator
from typing import Any

from turnlog.errors import TurnlogError
from turnlog.log import bookmarks, changes, streams
from turnlog.log.broker import Broker
from turnlog.log.streams import Config
from turnlog_services.doctor.findings import Finding

OLDEST = (2, 9, 0)
# 2.9 can let two writers win, and 2.10.20 to 2.10.22 can erase a stream in a crash.
OLDEST_IN_CLUSTER = (2, 10, 23)
_KEEPS_STREAMS = (2, 15)
_NEARLY_FULL, _FULL = 0.9, 0.99
_ANEW = (
    "NATS cannot change this in place. Stop the services, copy out any records, "
    "remove the stream with `nats stream rm {}`, and turnlog makes it again."
)
# These are meant to drop what is old.
_EXPIRING = (changes.STREAM, streams.of_bucket(changes.OBJECTS))

Info = dict[str, Any]


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def check_forgetting(version: str) -> list[Finding]:
    """For a cluster."""
    if _numbers(version) >= _KEEPS_STREAMS:
        return []
    message = f"A cluster of NATS {version} may lose records if it runs out of room."
    fix = f"Run NATS {'.'.join(map(str, _KEEPS_STREAMS))} or later."
    return [Finding("warning", "durability", message, fix)]


def check_version(version: str, *, in_cluster: bool) -> Finding:
    oldest = OLDEST_IN_CLUSTER if in_cluster else OLDEST
    if _numbers(version) >= oldest:
        return Finding(
            "ok", "nats", f"NATS {version}, {'in a cluster' if in_cluster else 'alone'}."
        )
    message = (
        f"A cluster of NATS {version} can let two writers win, or lose a stream in a crash."
        if in_cluster
        else f"NATS {version} is too old."
    )
    fix = f"Run NATS {'.'.join(map(str, oldest))} or later on every node."
    return Finding("fault", "nats", message, fix)


def check_server(broker: Broker) -> Finding:
    return check_version(broker.nc._server_info["version"], in_cluster=broker.in_cluster)


def partitions(first: Info | None) -> int:
    return (streams.partitions_in(first["config"]) or 1) if first else 0


async def read_streams(broker: Broker) -> dict[str, Info]:
    """As the server has them: an old one ignores settings that it does not know."""
    count = partitions(await streams.info(broker, streams.name(0)))
    others = (streams.of_bucket(streams.OBJECTS), *_EXPIRING, bookmarks.STREAM)
    names = [*map(streams.name, range(count)), *others]
    return {name: info for name in names if (info := await streams.info(broker, name))}


def check_settings(found: dict[str, Info]) -> list[Finding]:
    count = partitions(found.get(streams.name(0)))
    due = {streams.name(n): streams.partition_config(n, count) for n in range(count)}
    return [
        Finding("fault", "streams", f"{name} {harm}.", fix)
        for name, info in found.items()
        for harm, fix in _faults(info["config"], due.get(name))
    ]


def _faults(config: Config, partition: Config | None) -> Iterator[tuple[str, str]]:
    name = config["name"]
    anew = _ANEW.format(name)

    def edit(setting: str) -> str:
        return f"Set {setting} with `nats stream edit {name} -i`."

    def has(limit: str) -> bool:
        return bool(config.get(limit, 0) > 0)

    if config["storage"] != "file":
        yield "is kept in memory, so a restart loses it", anew
    if config.get("persist_mode") == "async":
        yield "acknowledges records before writing them (persist_mode: async)", anew
    if config["retention"] != "limits":
        yield f"drops records once they are read (retention: {config['retention']})", anew
    if config.get("sealed"):
        yield "is sealed, and takes no records", anew
    if config.get("mirror"):
        yield "is a mirror, which cannot decide between two writers", anew
    if config.get("sources"):
        yield "takes records from other streams, past compare-and-swap", edit("no sources")
    if config.get("subject_transform"):
        yield "stores records under other subjects", edit("no subject_transform")
    if config.get("no_ack"):
        yield "acknowledges nothing (no_ack)", edit("no_ack to false")
    if has("max_age") and name not in _EXPIRING:
        yield "drops records by age (max_age)", edit("max_age to 0")
    if has("max_msgs_per_subject") and name != bookmarks.STREAM:
        yield "limits the records of one subject", edit("max_msgs_per_subject to -1")
    if config["discard"] != "new" and (has("max_msgs") or has("max_bytes")):
        yield "drops its oldest records when it is full (discard: old)", edit("discard to new")
    if partition:
        if config.get("description") != partition["description"]:
            harm = "does not say that it is one of this log's partitions"
            yield harm, edit("its description to 'turnlog partition N of COUNT', if it is one,")
        if config.get("subjects") != partition["subjects"]:
            yield "takes other subjects than its own", edit(f"subjects to {partition['subjects']}")
        if {k: v for k, v in config.get("republish", {}).items() if v} != partition["republish"]:
            yield "does not republish its records whole, which runs and viewers need", anew


def check_health(broker: Broker, found: dict[str, Info]) -> Iterator[Finding]:
    for name, info in found.items():
        config, state, group = info["config"], info["state"], info.get("cluster", {})
        if config["num_replicas"] < broker.replicas:
            message = f"{name} has {config['num_replicas']} of {broker.replicas} replicas."
            fix = f"Run `nats stream edit {name} --replicas {broker.replicas}`."
            yield Finding("warning", "replicas", message, fix)
        if broker.in_cluster and not group.get("leader"):
            fix = "Start the nodes that are down, give them room, or mend the network between them."
            yield Finding("fault", "replicas", f"{name} has no leader.", fix)
        elif behind := [peer["name"] for peer in group.get("replicas", ()) if not peer["current"]]:
            message = f"{name} is not current on {', '.join(behind)}."
            fix = "Start that node, give it room if its log asks for that, or let it catch up."
            yield Finding("warning", "replicas", message, fix)
        if config.get("deny_delete"):
            message = f"{name} lets no record be deleted (deny_delete), so erasing cannot finish."
            yield Finding("warning", "streams", message, _ANEW.format(name))
        for limit, used in (("max_bytes", state["bytes"]), ("max_msgs", state["messages"])):
            if 0 < config[limit] * _NEARLY_FULL <= used:
                message = f"{name} holds {used} of its {limit} of {config[limit]}."
                fix = f"Raise {limit} with `nats stream edit {name} -i`."
                is_full = used >= config[limit] * _FULL
                yield Finding("fault" if is_full else "warning", "space", message, fix)


async def refuse_unsafe(broker: Broker) -> None:
    found = await streams.patiently(broker, read_streams)
    findings = [check_server(broker), *check_settings(found)]
    if faults := [f"- {each.message} {each.fix}" for each in findings if each.level == "fault"]:
        raise TurnlogError("\n".join(["NATS is not safe to serve from:", *faults]))
