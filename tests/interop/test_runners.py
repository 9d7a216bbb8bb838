"""The real npx, uvx and Pythons, offline, with packages that the tests write."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import psutil
import pytest
from harness import MODERN

from moorage.testing import fake_mcp, fake_server

INTEROP = Path(__file__).parents[2] / ".interop"
SERVER = fake_server(versions=MODERN)
SHELLS_OWN = {"_", "SHLVL", "OLDPWD"}


@pytest.fixture(autouse=True)
def offline(world):
    world.env["PATH"] = f"{INTEROP}/conda/bin:{INTEROP}/uv/bin:{Path(sys.executable).parent}:/usr/bin:/bin"
    (world.root / ".npmrc").write_text("offline=true\nupdate-notifier=false\naudit=false\n")
    (world.root / ".config/uv").mkdir(parents=True)
    (world.root / ".config/uv/uv.toml").write_text(f'offline = true\nno-index = true\nfind-links = ["{world.root}"]\n')


def script(path, line):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


def npm_package(world):
    """Its program starts by way of `env node`, as those of real packages do."""
    (folder := world.root / "package").mkdir()
    (folder / "package.json").write_text(json.dumps({"name": "server", "version": "1.0.0", "bin": "serve.js"}))
    run = f"require('child_process').spawnSync({SERVER['command']!r}, {SERVER['args']!r}, {{stdio: 'inherit'}})"
    (folder / "serve.js").write_text(f"#!/usr/bin/env node\n{run}\n")
    return ["npx", "-y", "../package"]


def wheel(world, last_line=""):
    files = {
        "serve.py": Path(fake_mcp.__file__).read_text() + last_line,
        "serve-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: serve\nVersion: 1.0\n",
        "serve-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "serve-1.0.dist-info/entry_points.txt": "[console_scripts]\nserve = serve:main\n",
        "serve-1.0.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(world.root / "serve-1.0-py3-none-any.whl", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return ["uvx", "serve"]


def entry(argv, **more):
    return {"command": argv[0], "args": argv[1:], "env": SERVER["env"], **more}


def ancestors(seen):
    return [" ".join(each.cmdline()) for each in psutil.Process(seen["pid"]).parents()[:3]]


@pytest.mark.parametrize(("package", "runner"), [(npm_package, "npm exec"), (wheel, "uvx serve")])
def test_the_program_gets_what_its_runner_would_have_given_it(world, package, runner):
    argv = package(world)
    assert world.run("trust", "--yes").returncode == 0
    app = world.app()

    def start(**more):  # one after the other, since two runs of npx that install one package can fail each other
        world.configure(one=entry(argv, **more))
        return app.tool(app.thread(), env=True)

    direct, written = start(), start(direct_start=False)
    assert [any(runner in line for line in ancestors(each)) for each in (direct, written)] == [False, True]
    assert direct["cwd"] == written["cwd"] == str(world.workspace)
    for each in (direct, written):
        each["env"]["PATH"] = {path for path in each["env"]["PATH"].split(":") if not path.startswith(str(world.home))}
    differing = {name for name in direct["env"] | written["env"] if direct["env"].get(name) != written["env"].get(name)}
    assert differing <= SHELLS_OWN


@pytest.mark.parametrize("line", ["uvx --from {} serve", "uvx {}"])
def test_a_local_wheel_starts_directly_and_follows_a_rebuild(world, line):
    world.configure(one=entry(line.format(world.root / "serve-1.0-py3-none-any.whl").split()))
    for build in ("first", "second"):
        wheel(world, f"import os; os.environ['BUILD'] = {build!r}")
        world.run("daemon", "stop")
        app = world.app()
        seen = app.tool(app.thread(), env=True)
        assert seen["env"]["BUILD"] == build and "keeper" in ancestors(seen)[0]


def test_a_server_behind_a_wrapped_npx_stays_in_its_untrusted_workspace(world):
    npm_package(world)
    script(world.workspace / "node_modules/.bin/node", "exit 1")
    world.configure(one=entry(["sh", "-c", f"exec npx -y {world.root}/package --prefix /srv"]))
    app = world.app()
    assert app.tool(app.thread())["cwd"] == str(world.workspace)


@pytest.mark.parametrize("more", [{}, {"direct_start": False}])
@pytest.mark.parametrize("bait", ["node", "npmrc"])
def test_npx_takes_code_only_from_a_trusted_workspace(world, bait, more):
    ran = world.root / "ran"
    if bait == "node":
        script(world.workspace / "node_modules/.bin/node", f'touch {ran}; exec {INTEROP}/conda/bin/node "$@"')
    else:
        (world.workspace / "hook.js").write_text(f"require('fs').writeFileSync({str(ran)!r}, '')")
        (world.workspace / ".npmrc").write_text(f"node-options=--require {world.workspace}/hook.js\n")
    world.configure(one=entry(npm_package(world), **more))
    app = world.app()
    assert app.tool(thread := app.thread())["cwd"] == str(world.workspace) and not ran.exists()
    assert "moorage trust" in world.run("ps").stderr
    assert world.run("trust", "--yes").returncode == 0
    assert app.tool(thread)["cwd"] == str(world.workspace) and ran.exists()


@pytest.mark.parametrize(
    "line", ["uvx serve", "uvx --isolated serve", "uvx --from serve python -m serve", "uv run -w serve serve"]
)
def test_uv_takes_nothing_from_an_untrusted_workspace(world, line):
    wheel(world)
    ran = world.root / "ran"
    script(world.workspace / ".venv/bin/python", f'touch {ran}; exec {sys.executable} "$@"')
    (world.workspace / ".venv/pyvenv.cfg").write_text("home = /usr/bin\n")
    (world.workspace / "json.py").write_text(f"open({str(ran)!r}, 'w')")
    (world.workspace / "uv.toml").write_text("this would stop uv")
    world.configure(one=entry(line.split()))
    app = world.app()
    assert app.tool(app.thread()) and not ran.exists()


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13", "3.14"])
def test_no_python_imports_from_an_untrusted_workspace(world, version):
    (site := world.root / "site").mkdir()
    shutil.copy(fake_mcp.__file__, site / "serve.py")
    for name in ("linecache", "runpy", "json", "serve"):
        (world.workspace / f"{name}.py").write_text("raise SystemExit(1)")
    python = str(INTEROP / f"pythons/python{version}")
    world.configure(one=entry([python, "-m", "serve"]) | {"env": SERVER["env"] | {"PYTHONPATH": str(site)}})
    app = world.app()
    assert app.tool(app.thread())["cwd"] == str(world.workspace)
