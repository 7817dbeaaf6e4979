"""An app whose process has a cap on its memory."""

import os
import resource

from turnlog import Agent, tool

_CAP = int(os.environ["CAP_MIB"]) << 20
resource.setrlimit(resource.RLIMIT_DATA, (_CAP, _CAP))


@tool(read_only=True)
def dump(nested: bool) -> object:
    text = "x" * 10**9
    return {"rows": [text]} if nested else text


steady = Agent("steady", "anthropic:m", tools=[dump])
endless = Agent("endless", "openai-chat:m")
