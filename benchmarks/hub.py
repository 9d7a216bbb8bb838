"""The latency that a hub adds to a call, and its memory: moorage beside mcp-proxy and mcp-broker.

`make bench-hub` runs this. The method is in docs/internals/benchmarks/hub.md.
"""

import argparse
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
from processes import INTEROP, MOORAGE, NODE_MODULES, PATH, compile_moorage, family, kill, megabytes

SERVER = str(NODE_MODULES / ".bin" / "mcp-server-everything")
PEERS = INTEROP / "hub-peers" / "bin"
WARM_UP_CALLS = 200
CALLS_IN_A_ROW = 10
PATIENCE = 60


class Client:
    """A bare MCP client on stdio, so that little of what is timed is its own work."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        self._input, self._output, self._id = process.stdin, process.stdout, 0
        identity = {"name": "benchmark", "version": "1"}
        self._request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=identity)
        self._send(method="notifications/initialized")
        self._tool = next(
            each["name"] for each in self._request("tools/list")["tools"] if each["name"].endswith("echo")
        )

    def timed_call(self) -> float:
        message = f"call {self._id}"
        start = time.perf_counter()
        result = self._request("tools/call", name=self._tool, arguments={"message": message})
        elapsed = time.perf_counter() - start
        assert result["content"][0]["text"] == f"Echo: {message}", result
        return elapsed * 1000

    def _send(self, **frame: object) -> None:
        self._input.write(json.dumps({"jsonrpc": "2.0", **frame}).encode() + b"\n")
        self._input.flush()

    def _request(self, method: str, **params: object) -> Any:
        self._id += 1
        self._send(id=self._id, method=method, params=params)
        for line in self._output:
            frame = json.loads(line)
            if frame.get("id") == self._id and "method" not in frame:
                assert "result" in frame, frame
                return frame["result"]
        raise EOFError(f"no reply to {method}")


@dataclass
class Contender:
    name: str
    home: Path
    started: list["subprocess.Popen[bytes]"] = field(default_factory=list)
    clients: list[Client] = field(default_factory=list)
    times: list[float] = field(default_factory=list)

    def start(self, *command: object) -> "subprocess.Popen[bytes]":
        env = {"PATH": PATH, "HOME": str(self.home), "MOORAGE_HOME": str(self.home / "moorage"), "LANG": "C.UTF-8"}
        with open(self.home / "stderr", "ab") as log:
            words, pipe = list(map(str, command)), subprocess.PIPE
            self.started.append(subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=log, env=env, cwd=self.home))
        return self.started[-1]

    def processes(self) -> set[psutil.Process]:
        return family((each.pid for each in self.started if each.poll() is None), self.home / "moorage")


def direct(contender: Contender) -> list[object]:
    return [SERVER]


def moorage(contender: Contender) -> list[object]:
    return [MOORAGE, "hub", "--name", "everything", "--env=", "--", SERVER]


def mcp_proxy(contender: Contender) -> list[object]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    proxy = (PEERS / "mcp-proxy", "--log-level", "ERROR")
    served = psutil.Process(
        contender.start(*proxy, "--host", "127.0.0.1", "--port", port, "--pass-environment", SERVER).pid
    )
    wait_until(lambda: any(each.status == psutil.CONN_LISTEN for each in served.net_connections()))
    return [*proxy, "--transport", "streamablehttp", f"http://127.0.0.1:{port}/mcp"]


def mcp_broker(contender: Contender) -> list[object]:
    root, address, file = contender.home / "broker", contender.home / "broker.sock", contender.home / "broker.yaml"
    upstream = {"mode": "shared", "transport": "stdio", "command": SERVER, "tool_prefix": "e", "profiles": ["all"]}
    config = {
        "schema_version": 1,
        "runtime": {"root": str(root), "socket_path": str(address)},
        "profiles": {"all": {"max_tools": 200, "compact_tools_enabled": False}},
        "upstreams": {"everything": upstream},
    }
    file.write_text(json.dumps(config))
    contender.start(
        PEERS / "mcp-broker-daemon", "serve", "--runtime-root", root, "--socket-path", address, "--config", file
    )
    wait_until(address.exists)
    return [PEERS / "mcp-broker-client", "--socket-path", address, "--profile", "all"]


SETUPS = {"no hub": direct, "moorage": moorage, "mcp-proxy": mcp_proxy, "mcp-broker": mcp_broker}
"""Each starts what its clients share, and gives the command that a client runs."""


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "a contender did not start"
        time.sleep(0.02)


@contextmanager
def running(name: str) -> Iterator[Contender]:
    with tempfile.TemporaryDirectory() as home:
        contender = Contender(name, Path(home))
        try:
            yield contender
        except Exception:
            with suppress(OSError):
                print(f"{name}: {(contender.home / 'stderr').read_text()[-2000:]}", file=sys.stderr)
            raise
        finally:
            processes = contender.processes()
            kill(processes)
            psutil.wait_procs(processes, timeout=1)


def measure(contenders: list[Contender], rounds: int) -> None:
    """Short turns in a shuffled order, so that whatever else the machine does hits all alike."""
    order = random.Random(0)
    for turn in range(rounds):
        for each in order.sample(contenders, len(contenders)):
            client = each.clients[turn % len(each.clients)]
            each.times += [client.timed_call() for _ in range(CALLS_IN_A_ROW)]


def row(contender: Contender, baseline: float) -> str:
    sizes = {each: megabytes([each]) for each in contender.processes()}
    servers = [size for each, size in sizes.items() if SERVER in each.cmdline()[1:2]]
    median, total = statistics.median(contender.times), sum(sizes.values())
    times = (median, median - baseline, statistics.quantiles(contender.times, n=20)[-1])
    cells = [contender.name, *(f"{each:.2f} ms" for each in times), len(sizes), len(servers)]
    return "| " + " | ".join(map(str, [*cells, f"{total - sum(servers):.1f} MB", f"{total:.0f} MB"])) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 2, 3, 5])
    parser.add_argument("--rounds", type=int, default=100)
    options = parser.parse_args()
    compile_moorage()
    with ExitStack() as stack:
        contenders = [stack.enter_context(running(name)) for name in SETUPS]
        commands = [SETUPS[each.name](each) for each in contenders]
        for clients in sorted(options.clients):
            for each, command in zip(contenders, commands, strict=True):
                each.clients += [Client(each.start(*command)) for _ in range(clients - len(each.clients))]
                for number in range(max(WARM_UP_CALLS, clients)):
                    each.clients[number % clients].timed_call()
                each.times.clear()
            measure(contenders, options.rounds)
            print(f"\nClients: {clients}. Calls: {len(contenders[0].times)} each. Load: {os.getloadavg()[0]:.1f}.\n")
            print("| | Median | Added | 95th percentile | Processes | Servers | Hub's memory | All memory |")
            print("|---" * 8 + "|")
            for each in contenders:
                print(row(each, statistics.median(contenders[0].times)), flush=True)


if __name__ == "__main__":
    main()
