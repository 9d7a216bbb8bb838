"""A scratch home with the real command in it, and a client for its app-server."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil

from moorage.cli.commands.daemon import command as daemon_command
from moorage.testing import script

MOORAGE = str(Path(sys.executable).with_name("moorage"))
PATIENCE = 30
MODERN = ["2026-07-28"]
BOTH = ["2026-07-28", "2025-11-25"]
TRUSTED = {"sandbox": "danger-full-access", "approvalPolicy": "never"}
_STARTERS = [
    *zip(("app-server", "mcp-server", "acp", "exec", "hub", "web", "threads", "chat", "attach", "resume")),
    *(("mcp", action) for action in ("call", "tools")),
    ("daemon", "start"),
]
_READ_AS_PYTHON_STARTS = {"LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE", "TZ"}


def until(condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return found


def is_alive(pid):
    with suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(inner)}" for key, inner in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def wrapped(server, shell):
    """The server behind a shell script, in which "$@" runs it."""
    return {**server, "command": "sh", "args": ["-c", shell, "sh", server["command"], *server["args"]]}


def outputs(request):
    return [item["output"] for item in request["input"] if item["type"] == "function_call_output"]


def texts(request, role):
    return [part["text"] for item in request["input"] if item.get("role") == role for part in item["content"]]


def tool_names(request):
    return [tool["name"] for tool in request["tools"]]


class RefusedError(Exception):
    pass


class App:
    def __init__(self, process):
        self.process = process
        self.seen = []
        self.is_reading = threading.Event()
        self.is_reading.set()
        self._untaken = []
        self._ids = count(1)
        self._news = threading.Condition()
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self):
        for line in self.process.stdout:
            message = json.loads(line.decode())
            with self._news:
                self.seen.append(message)
                self._untaken.append(message)
                self._news.notify_all()
            self.is_reading.wait()

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps(message).encode())

    def begin(self, method, /, **params):
        request_id = next(self._ids)
        self.send(id=request_id, method=method, params=params)
        return request_id

    def next(self, matches):
        with self._news:
            found = self._news.wait_for(lambda: next(filter(matches, self._untaken), None), PATIENCE)
            assert found, f"nothing matched; last seen: {str(self.seen[-5:])[:3000]}"
            self._untaken.remove(found)
            return found

    def reply(self, request_id):
        message = self.next(lambda m: "method" not in m and m["id"] == request_id)
        if "error" in message:
            raise RefusedError(message["error"]["message"])
        return message["result"]

    def call(self, method, /, **params):
        return self.reply(self.begin(method, **params))

    def take(self, method, /, **fields):
        return self.next(lambda m: m.get("method") == method and fields.items() <= m["params"].items())

    def all(self, method):
        return [message["params"] for message in list(self.seen) if message.get("method") == method]

    def items(self, kind):
        return [params["item"] for params in self.all("item/completed") if params["item"]["type"] == kind]

    def thread(self, **params):
        return self.call("thread/start", **params)["thread"]["id"]

    def begin_turn(self, thread, *steps, **params):
        text = [{"type": "text", "text": script(*steps)}]
        return self.call("turn/start", threadId=thread, input=text, **params)["turn"]["id"]

    def end_of(self, turn):
        ended = self.next(lambda m: m.get("method") == "turn/completed" and m["params"]["turn"]["id"] == turn)
        return ended["params"]["turn"]

    def turn(self, thread, *steps, **params):
        ended = self.end_of(self.begin_turn(thread, *steps, **params))
        assert ended["status"] == "completed", ended
        return ended

    def begin_tool(self, thread, tool="read", server="one", **arguments):
        return self.begin("mcpServer/tool/call", threadId=thread, server=server, tool=tool, arguments=arguments)

    def tool(self, thread, tool="read", server="one", **arguments):
        return self.reply(self.begin_tool(thread, tool, server, **arguments))["structuredContent"]

    def mcp(self, method, thread=None, server="one", **params):
        return self.call("moorage/mcp/request", server=server, method=method, params=params, threadId=thread)

    def history(self, thread):
        return self.call("thread/read", threadId=thread, includeTurns=True)["thread"]["turns"]

    def unload(self, thread):
        assert self.call("thread/unsubscribe", threadId=thread) == {"status": "unsubscribed"}
        self.take("thread/closed", threadId=thread)

    def servers(self):
        return self.call("moorage/status")["servers"]


class World:
    def __init__(self, root, model, warm_daemons=None):
        """With `warm_daemons`, a plain client finds a new daemon running, and need not start it."""
        self.root, self.model = root, model
        self._warm_daemons, self._warm_daemon = warm_daemons, None
        self.home, self.workspace, self.log = root / "home", root / "work", root / "server.log"
        self.outside = root / "outside"
        for directory in (self.home, self.workspace, self.outside):
            directory.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(root), "MOORAGE_HOME": str(self.home), "LANG": "C.UTF-8"}
        self._earlier = set(psutil.pids())  # looking at each of them in every poll would take most of a test's time
        self._started = []
        self._apps = []
        self.configure()

    def configure(self, top="", provider="", **servers):
        lines = [top, 'model = "scripted"', 'model_provider = "loopback"', "thread_unload_delay_secs = 0"]
        lines += ["sandbox_workspace_write.exclude_slash_tmp = true"]  # the whole world is below /tmp
        lines += ["allow_login_shell = false"]  # it would cost each daemon a shell, and read /etc/profile
        lines += ["[model_providers.loopback]", f'base_url = "{self.model.url}"', provider]
        for name, server in servers.items():
            lines += [f"[mcp_servers.{toml(name)}]", *(f"{key} = {toml(value)}" for key, value in server.items())]
        (self.home / "config.toml").write_text("\n".join(lines))

    def start(self, *arguments, env=None, launcher=(), **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {"cwd": self.workspace, "env": self.env | (env or {}), **pipes, **options}
        if not launcher:
            self.warm_up(arguments, options)
        self._started.append(subprocess.Popen([*launcher, MOORAGE, *arguments], **options))
        return self._started[-1]

    def warm_up(self, arguments, options):
        """Starts the daemon that this command would start. One that follows a crash is left to the command."""
        if self._warm_daemons and self._would_start_a_plain_daemon(arguments, options):
            pid = self._warm_daemons.start(options["env"])
            with suppress(psutil.NoSuchProcess):  # it may have given up already
                self._warm_daemon = psutil.Process(pid) if pid else None

    def _would_start_a_plain_daemon(self, arguments, options):
        env = options["env"]
        return (
            any(arguments[: len(words)] == words for words in _STARTERS)
            and not {"--no-daemon", "--listen", "--help"} & {*arguments}
            and options.keys() <= {"cwd", "env", "stdin", "stdout", "stderr", "text"}
            and (env["MOORAGE_HOME"], env["LANG"]) == (str(self.home), "C.UTF-8")
            and not env.keys() & _READ_AS_PYTHON_STARTS
            and not (self.home / "daemon.sock").exists()
        )

    def run(self, *arguments, stdin=b"", **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(stdin, PATIENCE)
        return subprocess.CompletedProcess(arguments, process.returncode, out.decode(), err.decode())

    def app(self, *arguments, greet=True, **options):
        app = App(self.start("app-server", *arguments, **options))
        self._apps.append(app)
        if greet:
            app.call("initialize", clientInfo={"name": "test", "version": "1"})
        return app

    def daemon(self):
        return json.loads((self.home / "daemon.json").read_text())

    def kill_daemon(self):
        pid = self.daemon()["pid"]
        os.kill(pid, 9)
        until(lambda: not is_alive(pid))

    def received(self, method=None):
        """What the fake servers that log have been sent."""
        lines = self.log.read_text().split("\n")[:-1] if self.log.exists() else []
        return [message for message in map(json.loads, lines) if method in (None, message.get("method"))]

    def processes(self, word="", start=False):
        """Everything of this world inherits its HOME, except a warm daemon, and the keeper with its MOORAGE_HOME."""
        found = []
        for pid in set(psutil.pids()) - self._earlier:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                env = process.environ()
                is_ours = env.get("HOME") == str(self.root) or env.get("MOORAGE_HOME") == str(self.home)
                is_ours = is_ours or process == self._warm_daemon
                where = " ".join(process.cmdline()).find(word)
                if is_ours and (where == 0 if start else where >= 0) and is_alive(process.pid):
                    found.append(process)
        return found

    def servers(self):
        return self.processes("fake_mcp.py")

    def close(self):
        """Fails the test if an orderly stop leaves a process, or if the daemon logged a fault of its own."""
        try:
            for process in self._started:
                process.kill()
                process.wait()
            for app in self._apps:
                app.is_reading.set()
                app.reader.join(PATIENCE)
            if self._warm_daemon:
                assert daemon_command._stop(str(self.home)) == 0
            elif (self.home / "daemon.lock").exists():
                assert self.run("daemon", "stop").returncode == 0
            until(lambda: not self.processes())
            log = self.home / "daemon.log"
            assert not log.exists() or "Traceback" not in log.read_text(), log.read_text()
        finally:
            for process in self.processes():
                with suppress(psutil.Error):
                    process.kill()
            for pipe in (pipe for each in self._started for pipe in (each.stdin, each.stdout, each.stderr) if pipe):
                with suppress(OSError):
                    pipe.close()
