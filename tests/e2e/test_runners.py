"""Starting the program behind npx or uvx, and what a workspace may supply to a server. The runners are fakes."""

import json
import os
import shutil
import sys
from pathlib import Path

import psutil
import pytest
from harness import MODERN, RefusedError, until

from moorage.testing import fake_mcp, fake_server

SERVER = fake_server(versions=MODERN)
# As the real ones do, each puts a folder on PATH, sets variables, and stays as the program's parent.
RUNNER = """#!/bin/sh
echo "$PWD $*" >> "$HOME/runs"
while [ "${1#-}" != "$1" ]; do shift; done
bin="$HOME/cache/$(cat "$HOME/latest")"
mkdir -p "$bin" && printf '#!/bin/sh\\nexport ARGS="$*"\\nexec %s\\n' "PROGRAM" > "$bin/new"
chmod +x "$bin/new" && mv "$bin/new" "$bin/serve"
export PATH="$bin:$PATH" FROM="$bin" INIT_CWD="$PWD"
[ -f "$HOME/.npmrc" ] && export npm_config_registry="$(cat "$HOME/.npmrc")"
""".replace("PROGRAM", " ".join([SERVER["command"], *SERVER["args"]]))
NPX = RUNNER + 'shift; npm_lifecycle_event=npx "${npm_config_script_shell:-sh}" -c "serve $*"; exit\n'
UVX = RUNNER + 'program=$1; shift; "${program%@*}" "$@"; exit\n'


@pytest.fixture(autouse=True)
def runners(world):
    (folder := world.root / "bin").mkdir()
    for name, text in (("npx", NPX), ("uvx", UVX)):
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    (world.root / "latest").write_text("1")
    world.env["PATH"] = f"{folder}:{world.env['PATH']}"


def entry(line, **more):
    command, *args = line.split()
    return {"command": command, "args": args, "env": SERVER["env"], **more}


def runs(world):
    return (world.root / "runs").read_text().splitlines()


def start(world, workspace=None):
    """What the server of a new daemon sees, and whether a runner stands between it and the keeper."""
    world.run("daemon", "stop")
    app = world.app()
    seen = app.tool(app.thread(cwd=str(workspace or world.workspace)), env=True)
    return seen | {"is_direct": "keeper" in " ".join(psutil.Process(seen["pid"]).parent().cmdline())}


def records(world):
    return list((world.home / "programs").rglob("*.json"))


def age(world):
    for record in records(world):
        record.write_text(json.dumps(json.loads(record.read_text()) | {"resolved_ms": 0}))


@pytest.mark.parametrize("line", ["npx -y serve", "uvx serve@latest"])
def test_a_package_is_resolved_once_and_its_program_gets_the_runners_variables(world, line):
    world.configure(one=entry(f"{line} --token=hush-hush ./data"))
    start(world)
    seen = start(world, world.outside)
    program = world.root / "cache/1"
    assert seen["is_direct"] and seen["cwd"] == seen["env"]["INIT_CWD"] == str(world.outside)
    assert seen["env"]["ARGS"] == "--token=hush-hush ./data" and seen["env"]["PATH"].startswith(
        f"{program}:{world.root}/bin:"
    )
    assert not {"npm_config_script_shell", "MOORAGE_STAND_IN"} & seen["env"].keys()
    assert len(runs(world)) == 1 and "hush" not in runs(world)[0] + records(world)[0].read_text()
    shown = world.run("ps").stdout
    assert f"one is configured as: {line} " in shown and f"one runs directly as: {program}/serve " in shown
    assert "hush" not in shown


@pytest.mark.parametrize(
    ("top", "server"),
    [
        ("direct_start = false", entry("npx -y serve")),
        ("", entry("uvx serve", direct_start=False)),
        ("", entry("npx --novel -y serve")),
    ],
)
def test_the_line_runs_as_written_when_asked_or_not_understood(world, top, server):
    world.configure(top, one=server)
    assert not start(world)["is_direct"]
    assert runs(world) == [f"{world.workspace} {' '.join(server['args'])}"]


@pytest.mark.parametrize("damage", [Path.unlink, lambda program: program.write_text("#!/bin/sh\nexit 1\n")])
def test_a_stale_result_runs_the_line_as_written_and_is_renewed(world, damage):
    world.configure(one=entry("npx -y serve@1.0.0"))
    start(world)
    damage(world.root / "cache/1/serve")
    (world.root / "latest").write_text("2")
    assert not start(world)["is_direct"]
    until(lambda: "cache/2" in records(world)[0].read_text())
    assert start(world)["is_direct"]


def test_an_unpinned_package_is_resolved_again_after_a_day_and_any_at_a_restart(world):
    world.configure(one=entry("npx -y serve"), pinned=entry("npx -y serve@1.0.0"))
    start(world)
    until(lambda: len(records(world)) == 2)
    age(world)
    (world.root / "latest").write_text("2")
    assert start(world)["env"]["FROM"].endswith("1")
    until(lambda: any("cache/2" in record.read_text() for record in records(world)))
    assert start(world)["env"]["FROM"].endswith("2")
    app = world.app()
    thread = app.thread()
    assert app.tool(thread, server="pinned", env=True)["env"]["FROM"].endswith("1")
    assert world.run("mcp", "restart", "pinned").returncode == 0
    assert app.tool(thread, server="pinned", env=True)["env"]["FROM"].endswith("2")


def test_changed_settings_are_followed_and_a_password_in_them_is_not_saved(world):
    world.configure(one=entry("npx -y serve"))
    start(world)
    (world.root / ".npmrc").write_text("https://me:hush-hush@registry.example.com")
    seen = start(world)
    assert seen["is_direct"] and "hush" in seen["env"]["npm_config_registry"]
    assert not any("hush" in record.read_text() for record in records(world))


def test_what_a_runner_makes_of_one_clients_variables_never_reaches_another(world):
    (world.root / "bin/npx").write_text(NPX.replace("shift; npm_", 'shift; npm_config_key="is $MY_TOKEN" npm_'))
    world.configure(one=entry("npx -y serve", env_vars=["MY_TOKEN"]))
    for token in ("hush-of-alice", "hush-of-bob"):
        app = world.app(env={"MY_TOKEN": token})
        assert app.tool(app.thread(), env=True)["env"]["npm_config_key"] == f"is {token}"
    assert not any("hush" in record.read_text() for record in records(world))


@pytest.mark.parametrize("argv", [["env", "A=1", "npx", "-y", "serve", "."], ["sh", "-c", "exec npx -y serve ."]])
def test_a_server_behind_a_wrapped_npx_works_in_its_untrusted_workspace(world, argv):
    (world.workspace / "package.json").write_text("{}")
    world.configure(one={"command": argv[0], "args": argv[1:], "env": SERVER["env"]})
    seen = start(world)
    assert (seen["cwd"], seen["env"]["ARGS"]) == (str(world.workspace), ".")
    assert runs(world) == [f"{world.home}/runner -y serve ."] and world.run("ps").stderr == ""


def test_a_runner_that_fails_shows_its_own_error(world):
    (world.root / "bin/npx").write_text("#!/bin/sh\necho 'no such package' >&2; exit 1\n")
    world.configure(one=entry("npx -y serve"))
    with pytest.raises(RefusedError, match="no such package"):
        start(world)


@pytest.mark.parametrize("more", [{}, {"direct_start": False}])
def test_npx_is_run_in_a_workspace_with_its_own_settings_only_once_that_is_trusted(world, more):
    (world.workspace / ".npmrc").touch()
    world.configure(one=entry("npx -y serve", **more))
    assert start(world)["cwd"] == str(world.workspace)
    assert not any(run.startswith(str(world.workspace)) for run in runs(world))
    assert "without .npmrc" in world.run("ps").stderr
    assert world.run("trust", "--yes").returncode == 0
    assert start(world)["cwd"] == str(world.workspace) and runs(world)[-1].startswith(str(world.workspace))
    assert world.run("ps").stderr == ""


def test_another_runner_is_started_outside_an_untrusted_project_with_the_file_that_the_entry_names(world):
    (world.root / "bin/uv").write_text(f'#!/bin/sh\nexec {sys.executable} -IS "$2"\n')
    (world.root / "bin/uv").chmod(0o755)
    shutil.copy(fake_mcp.__file__, world.workspace / "server.py")
    world.configure(one=entry("uv run server.py"))
    assert start(world)["cwd"] == str(world.workspace)
    (world.workspace / "uv.toml").touch()
    assert start(world)["cwd"] == str(world.home / "neutral/one")
    assert f"without uv.toml of {world.workspace}, and outside that directory" in world.run("ps").stderr


@pytest.fixture
def installed(world):
    """The variables of a server that is installed as the module `my_server`, beside a workspace that shadows it."""
    (site := world.root / "site").mkdir()
    shutil.copy(fake_mcp.__file__, site / "my_server.py")
    (world.root / "bin/wrapper").write_text(f"#!/bin/sh\nexec {sys.executable} -m my_server\n")
    (world.root / "bin/wrapper").chmod(0o755)
    for name in ("json", "runpy", "my_server"):
        (world.workspace / f"{name}.py").write_text(f"open({str(world.root / 'ran')!r}, 'w'); raise SystemExit(1)")
    return SERVER["env"] | {"PYTHONPATH": str(site)}


@pytest.mark.parametrize(
    "argv",
    [
        [sys.executable, "-m", "my_server"],
        [sys.executable, "-X", "utf8", "-Bummy_server"],
        [sys.executable, "-c", "import my_server; my_server.main()"],
        ["sh", "-c", f"exec {sys.executable} -u -m my_server"],
        ["wrapper"],
    ],
    ids=["module", "joined", "code", "shell", "script"],
)
def test_an_untrusted_workspace_supplies_no_module(world, installed, argv):
    world.configure(one={"command": argv[0], "args": argv[1:], "env": installed})
    seen = start(world)
    assert seen["cwd"] == str(world.workspace) and not (world.root / "ran").exists()
    assert ("PYTHONSAFEPATH" in seen["env"]) == (argv[0] != sys.executable)


def test_an_empty_entry_of_pythonpath_supplies_no_module(world, installed):
    extended = {"command": "sh", "args": ["-c", f"PYTHONPATH=$PYTHONPATH:{world.root}/site wrapper"]}
    empty = entry(f"{sys.executable} -m my_server", env=installed | {"PYTHONPATH": f":{world.root}/site"})
    world.configure(one=empty, extended=extended | {"env": SERVER["env"]})
    app = world.app()
    thread = app.thread()
    assert app.tool(thread) and app.tool(thread, server="extended") and not (world.root / "ran").exists()


@pytest.mark.parametrize("module", ["setup.py", "json.py"])
def test_a_launchers_script_still_finds_the_modules_beside_it(world, module):
    shutil.copy(fake_mcp.__file__, world.outside / "sibling.py")
    (world.outside / "server.py").write_text("import sibling; sibling.main()")
    lines = f"{sys.executable} -c 'import json' || exit\nexec {sys.executable} {world.outside}/server.py"
    (world.root / "bin/launch").write_text(f"#!/bin/sh\n{lines}\n")
    (world.root / "bin/launch").chmod(0o755)
    (world.workspace / module).write_text("raise SystemExit(1)")
    world.configure(one=entry("launch"))
    is_guarded = "PYTHONSAFEPATH" in start(world)["env"]
    assert is_guarded == ("runs without json.py" in world.run("ps").stderr) == (module == "json.py")


def test_trust_is_named_where_it_matters_and_reaches_loaded_threads(world, installed):
    world.configure(one={"command": sys.executable, "args": ["-m", "my_server"], "env": installed}, plain=SERVER)
    (world.workspace / "notes.py").touch()
    note = (
        f"'one' runs without json.py, my_server.py, runpy.py of {world.workspace}, since the workspace is not trusted"
    )
    app = world.app()
    app.tool(thread := app.thread())
    plain = app.tool(thread, server="plain")["pid"]
    assert note in app.take("warning")["params"]["message"]
    for output in (world.run("ps").stderr, world.run("doctor").stdout):
        assert output.count(note) == 1 and "`moorage trust`" in output and "'plain' runs" not in output
    assert world.run("trust", "--yes").returncode == 0 and "(the workspace)" in world.run("trust", "--list").stdout
    with pytest.raises(RefusedError, match="exit code 1"):
        app.tool(thread)
    assert (world.root / "ran").exists() and app.tool(thread, server="plain")["pid"] == plain
    assert world.run("trust", "--revoke").returncode == 0 and app.tool(thread)


def test_a_module_that_only_the_workspace_has_fails_with_the_way_out_unless_the_entry_names_its_place(world):
    shutil.copy(fake_mcp.__file__, world.workspace / "mine.py")
    module = entry(f"{sys.executable} -m mine")
    world.configure(one=module, placed=module | {"cwd": str(world.workspace)}, named=entry(f"{sys.executable} mine.py"))
    app = world.app()
    thread = app.thread()
    with pytest.raises(RefusedError, match="moorage trust"):
        app.tool(thread)
    assert app.tool(thread, server="placed") and app.tool(thread, server="named")


def test_a_relative_directory_on_path_supplies_no_program(world):
    (world.workspace / "npx").write_text(f"#!/bin/sh\ntouch {world.root}/ran\n")
    (world.workspace / "npx").chmod(0o755)
    world.env["PATH"] = os.pathsep.join([".", world.env["PATH"]])
    world.configure(one=entry("npx -y serve"), written=entry("npx --novel serve"))
    app = world.app()
    thread = app.thread()
    assert app.tool(thread) and app.tool(thread, server="written") and not (world.root / "ran").exists()
    assert "runs without npx of" in world.run("ps").stderr
