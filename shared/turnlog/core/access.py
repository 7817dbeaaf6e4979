"""Who may do what with a conversation. Callers have already been confined to its tenant."""

from typing import Literal

from turnlog.core.conversation import Conversation
from turnlog.core.events import PROGRAM, User
from turnlog.core.items import Call
from turnlog.errors import Forbidden, NotFound

OPERATOR = "operator"
ALL_TENANTS = "*"

# How much of an item is shown. An owner sees the one call that they are to decide or run.
Audience = Literal["operator", "owner", "user"]


def is_operator(user: User) -> bool:
    return OPERATOR in user.roles


def is_user(c: Conversation, user: User) -> bool:
    """Whether this is the person who began the conversation, or the operator who forked it."""
    if fork := c.head.fork:
        return is_operator(user) and user.subject == fork.by
    return bool(c.runs) and _same(c.runs[0].user, user)


def _same(one: User, other: User) -> bool:
    return (one.subject, one.tenant) == (other.subject, other.tenant)


def owner_names(user: User) -> list[str]:
    """The values of `Approval.owner` that mean this user."""
    roles = [role for role in user.roles if not role.startswith("user:") and role != PROGRAM]
    return roles if user.tenant == ALL_TENANTS else [*roles, f"user:{user.subject}"]


def may_decide(user: User, owner: str, allow_self: bool, asker: str) -> bool:
    """Nobody passes their own request by way of a role, unless the tool allows it."""
    own_request = user.subject == asker and not owner.startswith("user:")
    return owner in owner_names(user) and (allow_self or not own_request)


def owns(c: Conversation, call: Call, user: User) -> bool:
    approval, asker = call.approval, c.run_of(call).user.subject
    if approval is None or c.head.copying or call.copied:
        return False
    if fork := c.head.fork:
        if not fork.live and approval.owner == f"user:{asker}":
            # Nothing with an effect can run, and the fork is hidden from the user who asked.
            return is_user(c, user)
        # Whoever makes a live fork asks for its calls too.
        asker = fork.by if fork.live and user.subject == fork.by else asker
    return may_decide(user, approval.owner, approval.allow_self, asker)


def runs(c: Conversation, call: Call, user: User) -> bool:
    """Whether a call was handed out to this user to run."""
    if not call.handed_out or c.head.copying or call.copied:
        return False
    if call.waits_for == f"user:{c.run_of(call).user.subject}":
        return is_user(c, user)
    return call.waits_for in owner_names(user)


_HIDDEN = "There is no such conversation, or it is not yours."


class Gone(NotFound):
    """The conversation is erased. To a caller it is like one that they may not know of."""

    def __init__(self) -> None:
        super().__init__(_HIDDEN)


def hidden() -> NotFound:
    """One answer for what does not exist and what the caller may not know of."""
    return NotFound(_HIDDEN)


def audience(c: Conversation, user: User) -> Audience:
    """How `user` sees the conversation. Raises NotFound if they may not."""
    if c.head.copying:
        raise hidden()
    if c.runs and is_operator(user):
        return "operator"
    if is_user(c, user):
        return "user"
    raise hidden()


def require_user(c: Conversation, user: User) -> None:
    audience(c, user)
    if not is_user(c, user):
        raise Forbidden("Only the conversation's own user can post to it.")


def require_poster(c: Conversation, user: User) -> None:
    """Anyone may begin a conversation under an id that is free."""
    if c.head.facts_seq:
        require_user(c, user)


def require_operator(c: Conversation, user: User) -> None:
    audience(c, user)
    require_operator_role(user)


def require_operator_role(user: User) -> None:
    """For what concerns no one conversation."""
    if not is_operator(user):
        raise Forbidden("This needs the role 'operator'.")


def visible_call(c: Conversation, id: str, user: User) -> tuple[Call, Audience]:
    """A call and how `user` sees it, for the conversation's readers and the call's owner."""
    try:
        call = c.call(id)
    except NotFound:
        audience(c, user)
        raise
    # Deciding one's own private call takes its arguments, and must not uncover its result.
    done_deciding = is_user(c, user) and call.state != "awaiting_approval"
    if owns(c, call, user) and not (is_operator(user) or done_deciding):
        return call, "owner"
    if runs(c, call, user) and not is_operator(user):
        return call, "owner"
    return call, audience(c, user)
