"""The methods that are not about threads, held to Codex's schema and to what Codex itself answers."""

import subprocess

from harness import App
from interop.conftest import OFFLINE_CODEX
from method_table import documented_methods

OPEN = {"sandboxPolicy": {"type": "dangerFullAccess"}}


def frame(app, method, **params):
    request = app.begin(method, **params)
    return app.next(lambda message: "method" not in message and message["id"] == request)


def furnish(workspace):
    for name, text in {"good": "---\ndescription: >\n  Does it:\n  well\n---\n", "bad": "# No front matter"}.items():
        (workspace / ".agents/skills" / name).mkdir(parents=True)
        (workspace / ".agents/skills" / name / "SKILL.md").write_text(text)
    for name in ("main.py", "domain.py", "main.log"):
        (workspace / name).write_text("text")
    (workspace / ".git").mkdir()
    (workspace / ".git" / "HEAD").touch()
    (workspace / ".gitignore").write_text("*.log")


def test_the_table_has_every_stable_method_and_the_unsupported_ones_say_so(world, codex_validator):
    stable = {each["properties"]["method"]["enum"][0] for each in codex_validator("ClientRequest").schema["oneOf"]}
    statuses, app = documented_methods(), world.app()
    assert set(statuses) == stable
    for method in (method for method, status in statuses.items() if status != "supported"):
        error = frame(app, method)["error"]
        assert error["code"] == -32601 and f"`{method}` is not supported" in error["message"]


def test_every_reply_fits_the_schema(world, codex_frame):
    furnish(world.workspace)
    world.configure('profile = "p"\nprofiles.p.model = "other"\napproval_policy = "on-failure"', one={"command": "x"})
    app, root = world.app("-c", "sandbox_mode=read_only"), str(world.workspace)
    edit = {"keyPath": "model", "value": "next", "mergeStrategy": "replace"}
    running = app.begin("command/exec", command=["cat"], processId="p", tty=True, **OPEN)
    plain = """account/read model/list modelProvider/list modelProvider/capabilities/read configRequirements/read
    experimentalFeature/list permissionProfile/list hooks/list skills/list"""
    for method, params in {
        **{method: {} for method in plain.split()},
        "config/read": {"includeLayers": True},
        "config/value/write": edit,
        "config/batchWrite": {"edits": [edit]},
        "skills/config/write": {"name": "good", "enabled": False},
        "skills/extraRoots/set": {"extraRoots": [root]},
        "fuzzyFileSearch": {"query": "a", "roots": [root]},
        "fs/createDirectory": {"path": f"{root}/d"},
        "fs/writeFile": {"path": f"{root}/d/f", "dataBase64": "YQ=="},
        "fs/copy": {"sourcePath": f"{root}/d/f", "destinationPath": f"{root}/g"},
        "fs/readFile": {"path": f"{root}/g"},
        "fs/getMetadata": {"path": f"{root}/g"},
        "fs/readDirectory": {"path": root},
        "fs/remove": {"path": f"{root}/d"},
        "command/exec": {"command": ["true"], **OPEN},
        "command/exec/write": {"processId": "p", "deltaBase64": "YQ=="},
        "command/exec/resize": {"processId": "p", "size": {"rows": 5, "cols": 5}},
        "command/exec/terminate": {"processId": "p"},
    }.items():
        reply = frame(app, method, **params)
        assert "result" in reply, reply
        codex_frame(reply, method)
    app.reply(running)
    assert app.all("command/exec/outputDelta") and app.all("skills/changed")
    for message in (message for message in app.seen if "method" in message):
        codex_frame(message)


def test_codex_gives_the_same_answers(world, native_codex):
    furnish(world.workspace)
    root, home = str(world.workspace), world.outside
    (home / "config.toml").write_text(OFFLINE_CODEX + (world.home / "config.toml").read_text() + 'name = "loopback"')

    def answers(app):
        [listed] = app.call("skills/list")["data"]
        skills = [each for each in listed["skills"] if each["scope"] == "repo"]
        found = app.call("fuzzyFileSearch", query="main", roots=[root])["files"]
        for value in ({"b": {"c": 1, "d": 2}}, {"b": {"c": 3}}):
            app.call("config/value/write", keyPath='desktop."a.z"', value=value, mergeStrategy="upsert")
        edit = {"keyPath": "model", "value": 3, "mergeStrategy": "replace"}
        faults = ({}, {"expectedVersion": "old"}, {"filePath": f"{root}/other.toml"})
        return [
            [{key: each[key] for key in ("name", "description", "path", "enabled")} for each in skills],
            [each["path"] for each in listed["errors"]],
            [each | {"score": 0} for each in found],
            app.call("config/read")["config"]["desktop"],
            [frame(app, "config/value/write", **edit, **fault)["error"]["data"] for fault in faults],
            app.call("command/exec", command=["sh", "-c", "pwd; echo no >&2; exit 3"], cwd=".git", **OPEN),
            app.call("command/exec", command=["sleep", "9"], timeoutMs=50, **OPEN),
            app.call("command/exec", command=["seq", "99"], outputBytesCap=5, **OPEN),
            app.call("fs/readFile", path=f"{root}/main.py"),
            app.call("hooks/list"),
            [each["id"] for each in app.call("permissionProfile/list")["data"]],
        ]

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    env = world.env | {"CODEX_HOME": str(home)}
    with subprocess.Popen([native_codex, "app-server"], cwd=root, env=env, **pipes) as process:
        codex = App(process)
        try:
            codex.call("initialize", clientInfo={"name": "test", "version": "1"})
            expected = answers(codex)
        finally:
            process.kill()
            codex.reader.join()
    assert answers(world.app()) == expected
