"""A client that keeps writing to the store and reading from it. For each line on stdin, it prints its longest wait.

It is a process of its own, since decoding a long reply would hold it up in the benchmark's.
"""

import json
import select
import subprocess
import sys
import time

from processes import MOORAGE

_PAUSE_SECONDS = 0.002


def main() -> None:
    relay = subprocess.Popen([MOORAGE, "app-server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    waits = [0.0]

    def call(method: str, **params: object) -> dict:
        began = time.perf_counter()
        relay.stdin.write(json.dumps({"id": 1, "method": method, "params": params}).encode() + b"\n")
        relay.stdin.flush()
        reply = next(frame for frame in map(json.loads, relay.stdout) if "method" not in frame)
        waits.append((time.perf_counter() - began) * 1000)
        return reply["result"]

    call("initialize", clientInfo={"name": "bystander", "version": "1"})
    thread = call("thread/start")["thread"]["id"]
    while True:
        call("thread/name/set", threadId=thread, name=str(time.time()))
        call("thread/list", limit=1)
        if select.select([sys.stdin], [], [], _PAUSE_SECONDS)[0]:
            if not sys.stdin.readline():
                return
            print(max(waits), flush=True)
            waits.clear()


if __name__ == "__main__":
    main()
