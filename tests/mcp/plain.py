"""A stdio server of the older protocol, which starts in milliseconds: `plain.py FOLDER`.

It lists `FOLDER/tools.json`, one tool a page, and does not start without it. A call is answered
with its argument `reply`.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

folder = Path(sys.argv[1])


def note(line):
    with (folder / "journal").open("a") as journal:
        print(line, file=journal)


def answer(method, params):
    if method == "initialize":
        about = {"serverInfo": {"name": "plain", "version": "1"}, "capabilities": {"tools": {}}}
        return {"result": {"protocolVersion": "2025-06-18", **about}}
    if method == "tools/list":
        tools, at = json.loads((folder / "tools.json").read_text()), int(params.get("cursor", 0))
        more = {"nextCursor": str(at + 1)} if tools[at + 1 :] else {}
        return {"result": {"tools": tools[at : at + 1], **more}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "Method not found"}}
    args = params["arguments"]
    note(f"call {params['name']} {json.dumps(args)}")
    if args.get("hang"):
        note(f"pid {subprocess.Popen(['sleep', '100']).pid}")
        time.sleep(100)
    return args.get("reply", {"result": {"content": [{"type": "text", "text": "ok"}]}})


note(f"pid {os.getpid()}")
if not (folder / "tools.json").exists():
    sys.exit(f"tools.json is missing, and the key is {os.environ.get('KEY')}")
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        reply = answer(request["method"], request.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
