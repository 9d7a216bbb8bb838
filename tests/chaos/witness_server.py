"""An MCP server that writes each call's nonce to a file before it does anything else, and that keeps state.

Its arguments are that file, and "stateless" if it is to speak MCP 2026-07-28.
"""

import json
import os
import resource
import sys
import time
from _thread import allocate_lock, start_new_thread

TOOLS = {"note": False, "ask": False, "recall": True, "echo": True}
"""Whether each only reads."""
FORM = {"type": "object", "properties": {"chat": {"type": "string"}}}

IS_STATELESS = sys.argv[2:] == ["stateless"]

notes, asked, writing = [], {}, allocate_lock()


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def reply(request_id, **result):
    send(id=request_id, result={"resultType": "complete"} | result if IS_STATELESS else result)


def finish(request_id, text, after=0):
    time.sleep(after)
    reply(request_id, content=[{"type": "text", "text": text}])


def call(request_id, tool, nonce, seconds):
    with open(sys.argv[1], "a") as witness:
        witness.write(f"{nonce}\n")
    if tool == "note":
        notes.append(nonce)
    question = {"method": "elicitation/create", "params": {"message": nonce, "requestedSchema": FORM}}
    if tool == "ask" and IS_STATELESS:
        reply(request_id, resultType="input_required", inputRequests={"form": question}, requestState=nonce)
    elif tool == "ask":
        asked[nonce] = request_id
        send(id=nonce, **question)
    else:  # on a thread, so that replies overtake one another
        start_new_thread(finish, (request_id, " ".join([nonce, *([] if tool == "echo" else notes)]), seconds))


def serve(message):
    match message:
        case {"method": "initialize", "id": request_id}:
            about = {"serverInfo": {"name": "witness", "version": "1"}, "capabilities": {"tools": {}}}
            send(id=request_id, result={"protocolVersion": "2025-11-25", **about})
        case {"method": "server/discover", "id": request_id} if IS_STATELESS:
            reply(request_id, supportedVersions=["2026-07-28"], capabilities={"tools": {}})
        case {"method": "tools/call", "id": request_id, "params": {"requestState": nonce} as params}:
            finish(request_id, f"{nonce} was answered: {params.get('inputResponses')}")
        case {"method": "tools/list", "id": request_id}:
            tools = [
                {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": reads}}
                for name, reads in TOOLS.items()
            ]
            reply(request_id, tools=tools)
        case {"method": "tools/call", "id": request_id, "params": params}:
            call(request_id, params["name"], **params["arguments"])
        case {"method": _, "id": request_id}:
            send(id=request_id, error={"code": -32601, "message": "no such method"})
        case {"id": nonce} if nonce in asked:
            finish(asked.pop(nonce), f"{nonce} was answered: {message.get('result')}")


def leave_a_stray():
    """In a session of its own and with no parent, it ends only if moorage finds it."""
    if (child := os.fork()) == 0:
        os.setsid()
        os.closerange(0, 3)
        if os.fork() == 0:
            os.execvp("sleep", ["sleep", "3600"])
        os._exit(0)
    os.waitpid(child, 0)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)  # its daemon may have had no room
    leave_a_stray()
    for line in sys.stdin:
        serve(json.loads(line))
