"""The three ways in which two clients reach a server: each its own process, through the hub, or as threads."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import harness
import psutil
from harness import App, RefusedError, World, is_alive, until
from interop.differential import packages

from moorage.testing import fake_server

IDLE = 2


class Peer(App):
    """An MCP client, on the pipes of a server or of the hub."""

    def send(self, **message):
        super().send(jsonrpc="2.0", **message)

    def greet(self):
        identity = {"name": "test", "version": "1"}
        offers = {"elicitation": {"form": {}, "url": {}}}  # as the pool does for any client
        self.call("initialize", protocolVersion="2025-11-25", capabilities=offers, clientInfo=identity)
        self.send(method="notifications/initialized")
        return self

    def tools(self):
        """The definitions by name, without what they say about tasks, since the hub offers none."""
        return {tool["name"]: tool | {"execution": None} for tool in self.call("tools/list")["tools"]}

    def use(self, tool, arguments):
        return self.call("tools/call", name=tool, arguments=arguments)

    def read(self, uri):
        return self.call("resources/read", uri=uri)


class Thread:
    """A thread of moorage's, which calls through the app-server."""

    def __init__(self, app, folder):
        self.app, self.where = app, {"threadId": app.thread(cwd=str(folder)), "server": "real"}

    def use(self, tool, arguments):
        result = self.app.call("mcpServer/tool/call", tool=tool, arguments=arguments, **self.where)
        # The app-server passes on the fields that MCP 2026-07-28 adds to every result. A peer speaks an older version.
        result.pop("resultType", None)
        meta = result.pop("_meta", {})
        meta.pop("io.modelcontextprotocol/serverInfo", None)
        return result | {"_meta": meta or None}

    def read(self, uri):
        return self.app.call("mcpServer/resource/read", uri=uri, **self.where)


class Desk:
    """A home in which npm and uv are offline, with the git repositories `one` and `two` in its workspace."""

    def __init__(self, root, model, line, env):
        shutil.copytree(packages.OFFLINE_HOME, root)
        self.world, self.line, self.env = World(root, model), line, env
        self.world.env["PATH"] = packages.PATH
        (root / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@localhost\n[init]\ndefaultBranch = main\n")
        for name in ("one", "two"):
            folder = self.world.workspace / name
            folder.mkdir()
            (folder / "note.txt").write_text(f"the note in {name}\n")
            for words in (["init"], ["add", "."], ["commit", "-m", f"Begin {name}"]):
                subprocess.run(["git", *words], cwd=folder, env=self.world.env, check=True, capture_output=True)


class Direct(Desk):
    def connect(self, folders):
        options = {"env": self.world.env | self.env, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with open(self.world.log, "a") as log:
            peers = [Peer(subprocess.Popen(self.line, cwd=folder, stderr=log, **options)) for folder in folders]
        with ThreadPoolExecutor() as pool:
            return list(pool.map(Peer.greet, peers))

    def idle(self, *, stops):
        """Nothing happens to a process that is left alone."""

    def expect_processes(self, count):
        """Each client has its own."""

    def close(self):
        def is_clear():
            for process in (left := self.world.processes()):
                with suppress(psutil.Error):
                    process.kill()
            return not left

        until(is_clear)


class Pooled(Desk):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        real = {"command": self.line[0], "args": self.line[1:], "env": self.env, "idle_timeout_sec": IDLE}
        canary = fake_server() | {"share": "always", "idle_timeout_sec": IDLE + 1}
        self.world.configure(real=real | {"startup_timeout_sec": harness.PATIENCE}, canary=canary)

    def idle(self, *, stops):
        """Waits until a canary with a longer idle time has been stopped. With `stops`, the server must be too."""
        canary = Peer(self.world.start("hub", "canary")).greet()
        pid = canary.use("read", {})["structuredContent"]["pid"]
        until(lambda: not is_alive(pid), harness.PATIENCE)
        if stops:
            until(lambda: not any(row["pid"] for row in self._rows()))

    def expect_processes(self, count):
        """Counts the pool's places for a process, since one may be idle at this moment."""
        rows = [row for row in self._rows() if row["holders"]]
        assert len(rows) == count, f"expected {count} of the server in ps: {json.dumps(rows, indent=1)}"

    def _rows(self):
        return [row for row in json.loads(self.world.run("ps", "--json").stdout)["servers"] if row["name"] == "real"]

    def close(self):
        self.world.close()


class Hub(Pooled):
    def connect(self, folders):
        return [Peer(self.world.start("hub", "real", cwd=folder)).greet() for folder in folders]


class Threads(Pooled):
    def connect(self, folders):
        app = self.world.app()
        return [Thread(app, folder) for folder in folders]


def answer(request, *arguments):
    """The result of a request, or the refusal in the shape of a failed result."""
    try:
        return request(*arguments)
    except RefusedError as error:
        return {"isError": True, "refused": str(error)}
