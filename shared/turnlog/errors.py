"""The errors that turnlog raises on purpose. Their messages are written for the reader."""


class TurnlogError(Exception):
    """A failure whose message names the cause. The CLI prints it without a traceback."""


class ToolError(Exception):
    """Raised by a tool to fail its call with a message for the model and the user."""


class Refusal(TurnlogError):
    """A request that was not carried out. `status` is its HTTP status."""

    status = 400


class Unauthorized(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class TooLarge(Refusal):
    status = 413


class Invalid(Refusal):
    status = 422


class TooMany(Refusal):
    status = 429


class Unavailable(Refusal):
    """A server that turnlog needs is out of reach. A write may or may not have been stored."""

    status = 503


class Full(Unavailable):
    """The log has no room."""


def refusal(status: int, message: str) -> Refusal:
    """The error for a status that crossed a process boundary."""
    kinds = {kind.status: kind for kind in Refusal.__subclasses__()}
    error = kinds.get(status, Refusal)(message)
    error.status = status
    return error
