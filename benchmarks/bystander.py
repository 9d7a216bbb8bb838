"""A client that keeps writing to the store and reading from it. For each line on stdin, it prints its longest wait.

Beside that it prints the most CPU time that the daemon's loop took during one wait, which other work on the machine
hardly changes. Its argument is the daemon's pid.

It is a process of its own, since decoding a long reply would hold it up in the benchmark's.
"""

import json
import select
import subprocess
import sys
import time
from pathlib import Path

from processes import MOORAGE

_PAUSE_SECONDS = 0.002


def main() -> None:
    relay = subprocess.Popen([MOORAGE, "app-server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    schedule = Path(f"/proc/{sys.argv[1]}/task/{sys.argv[1]}/schedstat")
    waits, loop_times = [0.0], [0.0]

    def loop_ms() -> float:
        return int(schedule.read_text().split()[0]) / 1e6

    def call(method: str, **params: object) -> dict:
        before, began = loop_ms(), time.perf_counter()
        relay.stdin.write(json.dumps({"id": 1, "method": method, "params": params}).encode() + b"\n")
        relay.stdin.flush()
        reply = next(frame for frame in map(json.loads, relay.stdout) if "method" not in frame)
        waits.append((time.perf_counter() - began) * 1000)
        loop_times.append(loop_ms() - before)
        return reply["result"]

    call("initialize", clientInfo={"name": "bystander", "version": "1"})
    thread = call("thread/start")["thread"]["id"]
    while True:
        call("thread/name/set", threadId=thread, name=str(time.time()))
        call("thread/list", limit=1)
        if select.select([sys.stdin], [], [], _PAUSE_SECONDS)[0]:
            if not sys.stdin.readline():
                return
            print(max(waits), max(loop_times), flush=True)
            waits.clear()
            loop_times.clear()


if __name__ == "__main__":
    main()
