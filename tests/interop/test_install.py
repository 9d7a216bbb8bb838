"""moorage as people install it: in a clean environment outside the checkout, on each Python that it supports."""

import json
import os
import re
import shutil
import subprocess
import tarfile
import urllib.request
import zipfile
from pathlib import Path

import harness
import psutil
import pytest
from harness import outputs, until

from moorage.testing import call, fake_server, say, script

ROOT = Path(__file__).parents[2]
UV = ROOT / ".interop" / "uv" / "bin" / "uv"
PATCH = "*** Begin Patch\n*** Add File: patched\n+new\n*** End Patch"

pytestmark = pytest.mark.timeout(600)


def run(*command, **options):
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    env |= options.pop("env", {})
    ended = subprocess.run(command, env=env, capture_output=True, text=True, **options)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def python(version):
    return ROOT / ".interop" / "pythons" / f"python{version}"


@pytest.fixture(scope="module")
def sources():
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0")
    return {name for name in names if (ROOT / name).is_file()}


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    built = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--python", python("3.11"), "--out-dir", built, ROOT, cwd=built)
    return next(built.glob("*.tar.gz")), next(built.glob("*.whl"))


@pytest.fixture(scope="module")
def repository(tmp_path_factory, sources):
    """A copy, so that what is not yet committed is tested too."""
    copy = tmp_path_factory.mktemp("repository")
    for name in sources:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.com")
    for words in (["init"], ["add", "."], ["commit", "-m", "Everything"]):
        run(*git, *words, cwd=copy, env={"GIT_CONFIG_GLOBAL": os.devnull})
    return copy


@pytest.fixture
def place(tmp_path_factory):
    """With a space in its path, as on many desktops."""
    yield (made := tmp_path_factory.mktemp("installed") / "my tools")
    shutil.rmtree(made, ignore_errors=True)


def readme_line(start):
    return re.search(rf"^({start} .*?) *(#|$)", (ROOT / "README.md").read_text(), re.MULTILINE)[1]


def test_the_wheel_and_the_sdist_hold_the_sources_and_nothing_else(dist, sources):
    with tarfile.open(dist[0]) as sdist, zipfile.ZipFile(dist[1]) as wheel:
        packed, names = {name.partition("/")[2] for name in sdist.getnames()}, set(wheel.namelist())
    assert packed == {name for name in sources if not name.startswith(".ci/")} | {"PKG-INFO"}
    metadata = {name for name in names if ".dist-info/" in name}
    assert names - metadata == {name.removeprefix("src/") for name in sources if name.startswith("src/")}
    assert {Path(name).name for name in metadata} == {"METADATA", "WHEEL", "RECORD", "entry_points.txt", "LICENSE"}


@pytest.mark.parametrize(
    ("version", "origin"),
    [*((each, "wheel") for each in ("3.11", "3.12", "3.13", "3.14")), ("3.11", "git"), ("3.13", "git")],
)
def test_an_installed_moorage_works(place, monkeypatch, world, dist, repository, version, origin):
    wanted = dist[1] if origin == "wheel" else f"git+{repository.as_uri()}"
    run(UV, "venv", "--python", python(version), place, cwd=world.root)
    run(UV, "pip", "install", "--python", place, wanted, cwd=world.root)
    use(place / "bin" / "moorage", world, monkeypatch)


def test_the_readmes_line_for_pip_works(place, monkeypatch, world, repository):
    run(python("3.13"), "-m", "venv", place)
    env = {"PATH": f"{place / 'bin'}:{os.environ['PATH']}", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    run("sh", "-c", readme_line("pip install"), cwd=repository, env=env)
    use(place / "bin" / "moorage", world, monkeypatch)


def test_the_readmes_line_for_uv_works(place, monkeypatch, world, repository):
    env = {"PATH": f"{UV.parent}:{os.environ['PATH']}", "UV_PYTHON": str(python("3.11"))}
    env |= {"UV_TOOL_DIR": str(place / "tools"), "UV_TOOL_BIN_DIR": str(place / "bin")}
    run("sh", "-c", readme_line("uv tool install"), cwd=repository, env=env)
    assert list(place.rglob("moorage/cli/__pycache__/relay.*.pyc"))
    use(place / "bin" / "moorage", world, monkeypatch)


def test_postgres_needs_its_extra_and_nothing_more(place, monkeypatch, world, repository, postgres):
    run(UV, "venv", "--python", python("3.13"), place, cwd=world.root)
    monkeypatch.setattr(harness, "MOORAGE", str(place / "bin" / "moorage"))
    world.configure(f'store = "{postgres.new_database()}"')
    run(UV, "pip", "install", "--python", place, ".", cwd=repository)
    assert 'pip install ".[postgres]"' in world.run("exec", "hi").stderr
    run(UV, "pip", "install", "--python", place, ".[postgres]", cwd=repository)
    assert world.run("exec", script(say("Done."))).stdout == "Done.\n"
    assert [each["state"] for each in json.loads(world.run("nodes", "--json").stdout)["nodes"]] == ["up"]
    assert world.run("daemon", "stop").returncode == 0


def test_a_read_only_installation_works_and_doctor_misses_its_bytecode(place, monkeypatch, world, dist):
    run(UV, "venv", "--python", python("3.11"), place, cwd=world.root)
    run(UV, "pip", "install", "--no-compile-bytecode", "--python", place, dist[1], cwd=world.root)
    monkeypatch.setattr(harness, "MOORAGE", str(place / "bin" / "moorage"))
    world.configure(one=fake_server())
    read_only = (ROOT / ".interop" / "conda" / "bin" / "bwrap", "--dev-bind", "/", "/", "--ro-bind", place, place)
    ended = world.run("--no-daemon", "exec", script(call("mcp__one__read"), say("Done.")), launcher=read_only)
    assert ended.stdout == "Done.\n" and "failed" not in ended.stderr
    assert "-m compileall" in world.run("--no-daemon", "doctor", launcher=read_only).stdout
    assert "bytecode" not in world.run("--no-daemon", "doctor").stdout.replace(str(world.root), "")


def use(command, world, monkeypatch):
    monkeypatch.setattr(harness, "MOORAGE", str(command))
    world.configure(one=fake_server(log=world.log))
    takes_a_turn(world)
    assert psutil.Process(world.daemon()["pid"]).cmdline()[0].startswith(str(command.parents[1]))
    serves_its_page(world)
    outlives_a_crash(world)
    assert world.run("mcp", "add", "two", "--", "true").returncode == 0
    assert world.run("threads", "show", json.loads(world.run("threads", "--json").stdout)[0]["id"]).returncode == 0
    assert "examples:" in world.run("help", "mcp", "add").stdout
    assert "Did you mean 'list'?" in world.run("mcp", "lst").stderr
    assert world.run("__complete", "fish", stdin=b"moorage mcp logs tw").stdout.split() == ["words", "two"]


def takes_a_turn(world):
    steps = (
        call("mcp__one__read"),
        call("exec_command", {"cmd": f"touch inside; touch {world.outside}/escaped"}),
        call("apply_patch", {"input": PATCH}),
        say("All done."),
    )
    ended = world.run("exec", script(*steps))
    assert (ended.returncode, ended.stdout) == (0, "All done.\n"), ended.stderr
    assert "Warning" not in ended.stderr + (world.home / "daemon.log").read_text()
    assert str(world.received("tools/call")[-1]["pid"]) in str(outputs(world.model.requests[-1])[0])
    assert {each.name for each in world.workspace.iterdir()} >= {"inside", "patched"}
    assert not list(world.outside.iterdir())


def serves_its_page(world):
    origin = re.match(r"http://127\.0\.0\.1:\d+", world.run("web", "--no-open").stdout)[0]
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    gateway = ROOT / "src" / "moorage" / "fronts" / "gateway"
    for file in gateway.glob("static/**/*.*"):
        path = "" if file.name == "index.html" else file.relative_to(gateway)
        with fetch(f"{origin}/{path}", timeout=30) as reply:
            assert reply.read() == file.read_bytes()


def outlives_a_crash(world):
    """The relay and the keeper use the C halves of standard modules, which a new Python is free to change."""
    app = world.app("-c", "model='é'")
    app.write(b'{"id": broken')
    server = app.tool(app.thread())["pid"]
    pending = app.begin_tool(app.thread(), "wait", path=str(world.root / "never"))
    app.servers()
    world.kill_daemon()
    with pytest.raises(harness.RefusedError, match="daemon stopped"):
        app.reply(pending)
    until(lambda: not harness.is_alive(server))
    assert app.call("thread/start")["model"] == "é"
