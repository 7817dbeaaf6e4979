"""The errors that turnlog raises on purpose. Their messages are written for the reader."""


class TurnlogError(Exception):
    """A failure whose message names the cause. The CLI prints it without a traceback."""


class ToolError(Exception):
    """Raised by a tool to fail its call with a message for the model and the user."""
