"""Calls that someone outside runs, such as a browser or another service."""

from turnlog.core import access, calls
from turnlog.core import events as e
from turnlog.core.conversation import Conversation
from turnlog.core.items import Call
from turnlog.errors import Conflict, Forbidden


def check_runner(c: Conversation, id: str, user: e.User) -> Call:
    call, _ = access.visible_call(c, id, user)
    if call.waits_for == e.PROGRAM or c.head.proxied:
        raise Conflict(f"Call {id} is another program's. Its result is read from its next request.")
    if call.executor != "external":
        raise Conflict(
            f"Call {id} is run by the {call.executor}, and takes no result from outside."
        )
    if not call.handed_out:
        raise Conflict(f"Call {id} is {call.state}, and was not handed out to be run.")
    if not access.runs(c, call, user):
        raise Forbidden(f"Call {id} waits for {call.waits_for!r}, not for you.")
    return call


def post_result(
    c: Conversation, now: int, *, user: e.User, outcome: e.CallSucceeded | e.CallFailed
) -> list[e.Fact]:
    """The first outcome wins. One that comes after a stop or the deadline is a resolution."""
    call = check_runner(c, outcome.call, user)
    if call.state == "queued":
        if calls.overdue(call, now):
            return [calls.cut_off(call, "expired"), *calls.late(call, outcome)]
        return [outcome]
    if call.state == "cancelled":
        return calls.late(call, outcome)
    given = getattr(outcome, "result", None), getattr(outcome, "error", None)
    if (call.result, call.error) != given:
        raise Conflict(f"Call {call.id} already has another result.")
    return []
