"""An MCP server on the official SDK: `shop.py JOURNAL [LISTENING_DESCRIPTOR]`."""

import asyncio
import base64
import os
import socket
import sys

import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("shop", log_level="ERROR")
READS = types.ToolAnnotations(read_only_hint=True)


def note(line):
    with open(sys.argv[1], "a") as journal:
        print(line, file=journal)


@server.tool(annotations=READS)
def add(a: int, b: int) -> dict[str, int]:
    """Add two numbers."""
    return {"sum": a + b}


@server.tool(name="orders.refund", structured_output=False)
def refund(order: int, key: str) -> str:
    note(f"{key} refunded {order}")
    return "Refunded."


@server.tool(annotations=READS)
def about(ctx: Context) -> dict[str, object]:
    meta = {k: v for k, v in ctx.request_context.meta.items() if k.startswith("turnlog/")}
    return {"pid": os.getpid(), "meta": meta, "variables": sorted(os.environ)}


@server.tool(annotations=READS)
def refuse() -> str:
    raise ToolError("The shop is closed.")


@server.tool(annotations=READS, structured_output=False)
def scan(size: int):
    def encoded(start):
        return base64.b64encode(start + bytes(size)).decode()

    pdf = types.BlobResourceContents(uri="file:///bills/7.pdf", blob=encoded(b"%PDF-1.7"))
    return [
        types.TextContent(text="Scanned."),
        types.ImageContent(data=encoded(b"\x89PNG\r\n\x1a\n"), mime_type="image/png"),
        types.EmbeddedResource(resource=pdf),
    ]


async def linger(key: str, ctx: Context) -> str:
    try:
        await ctx.report_progress(1, 4, "Packing")
        await asyncio.Future()
    finally:
        note(f"{key} cancelled")


def die(key: str) -> str:
    """Dies the first time that it is given a key."""
    with open(sys.argv[1]) as journal:
        first = f"{key} started" not in journal.read()
    note(f"{key} started")
    if first:
        os._exit(3)
    return "Done."


server.add_tool(linger)
server.add_tool(linger, name="late")
server.add_tool(die)
server.add_tool(die, name="die_safely", annotations=types.ToolAnnotations(idempotent_hint=True))


def with_key(app):
    async def guarded(scope, receive, send):
        if scope["type"] == "lifespan" or (b"x-key", b"open-sesame") in scope["headers"]:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 401})
        return await send({"type": "http.response.body"})

    return guarded


if __name__ == "__main__":
    if sys.argv[2:]:
        config = uvicorn.Config(with_key(server.streamable_http_app()), log_level="error")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
    else:
        server.run()
