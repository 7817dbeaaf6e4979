"""Whether the services keep up with the log."""

from datetime import UTC, datetime
from typing import get_args

from turnlog.core.events import CallDecided, User
from turnlog.errors import Refusal, Unavailable
from turnlog.live.guard import log_has
from turnlog.log import changes, codec, streams
from turnlog.log.bookmarks import Bookmark
from turnlog.log.broker import NO_MESSAGE, Broker, checked
from turnlog.log.decisions import DecisionRequest, request_decision
from turnlog.log.log import Log
from turnlog.store import projection, roster
from turnlog.store.database import Database
from turnlog_services.doctor.findings import Finding, or_ok

LAG_SECONDS = 30
_START = "Start a projector."
_SET_ASIDE = """
    select tenant, id, set_aside, count(*) over () from turnlog.conversations
    where set_aside is not null order by id limit 10"""


async def _waiting_for(log: Log, partition: int, after: int) -> float | None:
    """The age of the first record after `after`, if there is one."""
    which = {"seq": after + 1, "next_by_subj": streams.subject(partition, ">")}
    answer = await log.broker.api(f"STREAM.MSG.GET.{streams.name(partition)}", **which)
    if answer.get("error", {}).get("err_code") == NO_MESSAGE:
        return None
    stored_at = datetime.fromisoformat(checked(answer)["message"]["time"])
    return (datetime.now(UTC) - stored_at).total_seconds()


async def check_partitions(log: Log, database: Database, *, announcing: bool) -> list[Finding]:
    checkpoints = {each.partition: each for each in await projection.checkpoints(database)}
    projectors = await roster.count(database)
    halted, lag = [], []
    for partition in range(log.partitions):
        at = checkpoints.get(partition)
        if at and not await log_has(log, at):
            message = f"Partition {partition} of the log is behind Postgres, and takes no work."
            halted.append(Finding("fault", "partitions", message, "Run `turnlog rebuild`."))
            continue
        age = await _waiting_for(log, partition, at.seq if at else 0)
        if age is not None and (age > LAG_SECONDS or not projectors):
            message = f"Partition {partition} has had records without rows for {age:.0f} s."
            fix = "Add a projector, or read its log." if projectors else _START
            lag.append(Finding("fault", "lag", message, fix))
        elif announcing:
            announced = await Bookmark(log, changes.READER, partition).read()
            if (age := await _waiting_for(log, partition, announced) or 0) > LAG_SECONDS:
                message = f"Partition {partition} has held its changes back for {age:.0f} s."
                fix = f"Make room in {changes.STREAM}. The projector's log has the refusal."
                lag.append(Finding("fault", "lag", message, fix if projectors else _START))
    if not (projectors or lag):
        lag.append(Finding("warning", "lag", "No projector is running.", _START))
    return [
        *or_ok(halted, "partitions", f"All {log.partitions} take work."),
        *or_ok(lag, "lag", f"Projectors running: {projectors}. None is {LAG_SECONDS} s behind."),
    ]


async def check_nothing_is_lost(database: Database) -> list[Finding]:
    """For when NATS has no log."""
    if not any(each.seq for each in await projection.checkpoints(database)):
        return []
    fix = "Correct TURNLOG_NATS_URL, or stop the services and restore the streams from a backup."
    return [Finding("fault", "partitions", "Postgres has rows of a log that NATS lacks.", fix)]


async def _takes_decisions(broker: Broker) -> bool:
    """It is asked about a conversation that cannot exist, which it refuses."""
    request = DecisionRequest("", "", User("", ""), CallDecided("", "reject", ""))
    try:
        await request_decision(broker, request)
    except Refusal as error:
        return not isinstance(error, Unavailable)
    return True


async def check_workers(log: Log) -> list[Finding]:
    findings = []
    for role in get_args(codec.Role):
        names = map(streams.name, range(log.partitions))
        consumers = [await log.broker.api(f"CONSUMER.INFO.{name}.{role}") for name in names]
        if not any(each.get("num_waiting") for each in consumers):
            waiting = sum(each.get("num_pending", 0) for each in consumers)
            message = f"No {role} service asks for work. Records that wait for one: {waiting}."
            fix = f"Start one: `turnlog serve APP --only {role}`."
            findings.append(Finding("warning", "workers", message, fix))
    if not await _takes_decisions(log.broker):
        fix = "Start one: `turnlog serve APP --only approvals`."
        findings.append(Finding("warning", "workers", "No approval service answers.", fix))
    return or_ok(findings, "workers", "Ingest, the dispatcher and the approval service are up.")


async def check_set_aside(database: Database) -> list[Finding]:
    findings = [
        Finding(
            "fault",
            "set aside",
            f"{id} in {tenant}, one of {total}, cannot be folded: {why}",
            f"Mend the cause and run `turnlog rebuild {id} --tenant {tenant}`, or erase it.",
        )
        for tenant, id, why, total in await database.fetch(_SET_ASIDE)
    ]
    return or_ok(findings, "set aside", "No conversation is set aside.")
