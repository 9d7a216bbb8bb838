"""A day's work with real pip, npm, node and git fits in the default sandbox."""

import io
import json
import subprocess
import sys
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler
from socketserver import ThreadingTCPServer

import pytest
from harness import outputs

from moorage.testing import call

ASK = "item/commandExecution/requestApproval"
WHEEL = {
    "greeting.py": "TEXT = 'from the index'\n",
    "greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
    "greeting-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "greeting-1.0.dist-info/RECORD": "",
}
PACKAGE = {"package.json": '{"name": "shout", "version": "1.0.0"}', "index.js": "module.exports = 'from the registry'"}
PROJECT = {
    ".gitignore": ".venv\nnode_modules\n__pycache__\n",
    "package.json": '{"name": "app", "scripts": {"dev": "node server.js"}, "dependencies": {"shout": "1.0.0"}}',
    "server.js": "require('http').createServer((_, reply) => reply.end(require('shout'))).listen(3000)",
    "test_app.py": """
import unittest, urllib.request, greeting

class App(unittest.TestCase):
    def test_both(self):
        self.assertEqual(greeting.TEXT, "from the index")
        self.assertEqual(urllib.request.urlopen("http://localhost:3000").read(), b"from the registry")
""",
}


@pytest.fixture
def index(tmp_path):
    """The address of a server with one package for pip, and one for npm."""
    (root := tmp_path / "index").mkdir()
    with ThreadingTCPServer(("127.0.0.2", 0), partial(SimpleHTTPRequestHandler, directory=root)) as server:
        url = f"http://127.0.0.2:{server.server_address[1]}"
        (root / "simple/greeting").mkdir(parents=True)
        with zipfile.ZipFile(root / "simple/greeting/greeting-1.0-py3-none-any.whl", "w") as wheel:
            for name, text in WHEEL.items():
                wheel.writestr(name, text)
        with tarfile.open(root / "shout.tgz", "w:gz") as archive:
            for name, text in PACKAGE.items():
                (entry := tarfile.TarInfo(f"package/{name}")).size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
        version = {"name": "shout", "version": "1.0.0", "dist": {"tarball": f"{url}/shout.tgz"}}
        (root / "shout").write_text(json.dumps({"name": "shout", "versions": {"1.0.0": version}}))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield url
        server.shutdown()


def work(world, index, name):
    """Does the work in a new thread, answers "always" to each question about the sandbox, and returns the questions."""
    lines = [
        f"rm -rf .venv node_modules; {sys.executable} -m venv .venv",
        f".venv/bin/pip install --disable-pip-version-check --index-url {index}/simple greeting",
        f"npm install --registry {index} --no-audit --no-fund",
        "npm run dev > /dev/null 2>&1 &",
        "curl -sS --retry 20 --retry-delay 1 --retry-connrefused localhost:3000",
        f".venv/bin/python -m unittest 2>&1 && touch {name}",
        f"git add -A && git commit -m {name}",
    ]
    app, asked = world.app(env={"npm_config_update_notifier": "false"}), []
    app.begin_turn(app.thread(), *(call("exec_command", {"cmd": line, "timeout_ms": 100_000}) for line in lines))
    while (message := app.next(lambda m: m.get("method") in (ASK, "item/completed", "turn/completed"))).get(
        "method"
    ) != "turn/completed":
        if message["method"] == ASK:
            asked.append(question := message["params"])
            host = question.get("networkApprovalContext", {}).get("host")
            assert host == "127.0.0.2" or question["command"].count("git ") == 2, question
            assert "outside the sandbox" not in (question["reason"] or "")
            always = next(each for each in question["availableDecisions"] if isinstance(each, dict))
            app.send(id=message["id"], result={"decision": always})
    results = outputs(world.model.requests[-1])
    assert [each for each in results if not each.startswith("Process exited with code 0")] == []
    assert "from the registry" in results[4] and "Port 3000 of this thread is published" in "".join(results)
    return asked


@pytest.mark.timeout(300)
def test_installing_serving_testing_and_committing_ask_once_and_stay_confined(world, index):
    def git(*words):
        return subprocess.check_output(["git", *words], cwd=world.workspace, env=world.env, text=True)

    for name, text in PROJECT.items():
        (world.workspace / name).write_text(text)
    (world.root / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.test\n")
    git("init", "-q")
    hook = world.workspace / ".git/hooks/pre-commit"
    hook.write_text(f"#!/bin/sh\ntouch hooked {world.outside}/escaped\nexit 0\n")
    hook.chmod(0o755)

    asked = work(world, index, "first")
    assert ["networkApprovalContext" in each for each in asked] == [True, False]
    assert work(world, index, "second") == []  # the first thread's server still has its own port 3000
    assert git("log", "--format=%s").split() == ["second", "first"]
    assert (world.workspace / "hooked").exists() and not any(world.outside.iterdir())
    assert not (world.root / ".npm").exists() and not (world.root / ".cache").exists()
    assert not any(rule["unconfined"] for rule in json.loads(world.run("rules", "list", "--json").stdout))
