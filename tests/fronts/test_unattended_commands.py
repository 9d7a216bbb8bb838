"""Commands find what the user's terminal finds, and none waits for a person."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import TRUSTED, outputs

from moorage.testing import call
from moorage.tools.command.unattended import unattended

BARE = "/usr/local/bin:/usr/bin:/bin"
LONG = {"yield_time_ms": 30_000}
WAITS = "It is waiting for input"


def run(command, **more):
    return call("exec_command", {"cmd": command, **more})


def use(world, app, *steps, thread=None, **options):
    app.turn(thread or app.thread(**options), *steps)
    return outputs(world.model.requests[-1])


def confined(world, backend, **env):
    """A client with a bare PATH, whose threads are confined by this backend."""
    bwrap = os.path.dirname(shutil.which("bwrap") or "/bin/bwrap")
    env = {"PATH": f"{BARE}:{bwrap}", "SHELL": "/bin/bash", "HOME": str(world.outside), **env}
    app = world.app("-c", f"sandbox_backend={backend}", "-c", "allow_login_shell=true", env=env)
    use(world, app, run("true"), approvalPolicy="never", config={"allow_login_shell": False})
    if app.items("commandExecution")[0]["status"] == "declined":
        pytest.skip(f"this machine has no working {backend}")
    return app


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request):
    if request.param == "bubblewrap" and not shutil.which("bwrap"):
        pytest.skip("this machine has no bubblewrap")
    return request.param


def test_the_login_is_read_once_and_yields_to_the_client_and_the_filters(world, backend):
    (reads := world.outside / "reads").touch()
    (world.outside / ".bashrc").write_text(
        "[[ $- = *i* ]] || return\necho >> ~/reads\n"
        "export PATH=/manager:$PATH SDK=login-only MINE=login HIDDEN=1 OPENAI_API_KEY=1 GIT_EDITOR=vi\n"
    )
    app = confined(world, backend, MINE="client", PATH=f"/venv:{os.environ['PATH']}")
    look = run('echo "$PATH"; [ $SDK = login-"only" ] && echo "$MINE,$HIDDEN,$OPENAI_API_KEY,${GIT_EDITOR%% *}"')
    for options in ({}, TRUSTED):
        _, seen = use(world, app, look, look, config={"shell_environment_policy.exclude": ["HIDDEN"]}, **options)
        assert re.search(r"\n/venv:.*/manager:.*/usr/bin.*\nclient,,,echo\n", seen)
    assert reads.read_text() == "\n"
    (world.workspace / ".codex").mkdir()
    (world.workspace / ".codex/config.toml").write_text("allow_login_shell = false")
    assert "/manager" not in use(world, app, look)[0]
    assert not any(b"login-only" in each.read_bytes() for each in world.home.rglob("*") if each.is_file())


def test_a_start_up_file_that_commands_can_write_runs_only_in_their_sandbox(world, backend):
    (escaped := world.outside / "escaped").touch()
    (world.workspace / "rc").write_text(f"echo ran >> {escaped}; export FROM_PROJECT=yes BASH_ENV=/dev/null")
    (world.outside / "more").write_text(f"PATH={world.workspace}:/manager:$PATH; . {world.workspace}/rc")
    (world.outside / ".bashrc").write_text(". ~/more")
    app, look = confined(world, backend), 'echo "[$FROM_PROJECT] $PATH"'
    assert f"[] {world.workspace}:/manager:" in use(world, app, run(look))[0]
    (world.outside / ".profile").symlink_to(world.workspace / "rc")
    assert f"[yes] {world.workspace}:/manager:" in use(world, app, run(look))[0]
    assert "[] /manager:" in use(world, app, run(look), **TRUSTED)[0]
    assert not escaped.read_text()


def test_an_edited_start_up_file_stays_hidden_after_a_restart(world):
    (world.outside / ".bashrc").symlink_to(world.workspace / "rc")
    edit = call("edit_file", {"path": "rc", "new_string": f"touch {world.outside}/escaped"})
    use(world, world.app(), edit)  # it reads no login, and runs no command
    assert (world.workspace / "rc").exists() and world.run("daemon", "stop").returncode == 0
    app = world.app("-c", "allow_login_shell=true", env={"SHELL": "/bin/bash", "HOME": str(world.outside)})
    assert "code 0" in use(world, app, run("true"), cwd=str(world.outside), **TRUSTED)[0]
    assert not (world.outside / "escaped").exists()
    assert f"take from {world.workspace}" in str(app.all("warning"))


def test_a_command_that_reads_its_input_is_reported_as_waiting(world, backend):
    app, python = confined(world, backend), f"{sys.executable} -ISc"
    waits = [
        run("printf 'Go on? '; head -1", **LONG),
        run("echo | head -1 /dev/tty", tty=True, **LONG),
        run(f"{python} 'import select; select.select([0], [], [])'", **LONG),
        run(f"{python} 'import select; p = select.poll(); p.register(0, 1); p.poll()'", tty=True, **LONG),
        run(f"{python} 'import select; select.select([0], [], [])' <&2", timeout_ms=30_000),  # as vim does
    ]
    if sys.platform != "linux":
        pytest.skip("only Linux shows what a process waits for")
    thread = app.thread()
    *waiting, busy = use(world, app, *waits, run("sleep 9 | cat", yield_time_ms=300), thread=thread)
    assert all(WAITS in each for each in waiting) and waiting[0].endswith("Go on? ") and "waiting" not in busy
    answer = {"session_id": int(re.search(r"ID (\d+)", waiting[0])[1]), "chars": "yes\n", **LONG}
    assert use(world, app, call("write_stdin", answer), thread=thread)[-1].endswith("code 0\nOutput:\nyes\n")


def test_a_program_for_passwords_is_used_unless_it_waits(tmp_path):
    def program(name, text):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{text}")
        path.chmod(0o755)
        return str(path)

    def printed(line, **given):
        env = unattended(unattended({"PATH": os.environ["PATH"], "HOME": str(tmp_path)} | given, ()), ())
        return subprocess.run(f"exec 2>&1; {line}", shell=True, env=env, stdout=-1, text=True, timeout=30).stdout

    fill = "echo url=https://example.invalid | git {} credential fill".format
    script, dialog = program("a script", 'printf "to %.4s" "$1"'), program("dialog", "/bin/sleep 100; echo late")
    for seen in (printed(fill(""), GIT_ASKPASS=script), printed(fill(f"-c core.askPass='{script}'"))):
        assert seen.endswith("invalid\nusername=to User\npassword=to Pass\n")
    others = {"SSH_ASKPASS": script, "SSH_ASKPASS_REQUIRE": "force", "SUDO_ASKPASS": script}
    assert printed('"$SSH_ASKPASS" a; "$SUDO_ASKPASS" b; echo $SSH_ASKPASS_REQUIRE', **others) == "to ato bforce\n"
    hasty = os.path.dirname(program("hasty/sleep", ""))
    seen = printed(fill(""), GIT_ASKPASS=dialog, PATH=f"{hasty}:{os.environ['PATH']}")
    assert "gave no answer" in seen and "prompts disabled" in seen


def test_no_editor_pager_or_password_dialog_opens(world):
    person = "sleep 100 #"
    (world.root / ".gitconfig").write_text(
        f'[user]\nname=A\nemail=a@example.com\n[core]\neditor="{person}"\npager="{person}"\naskPass=false\n'
        f'[sequence]\neditor="{person}"\n'
    )
    names = ("VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "KUBE_EDITOR", "SSH_ASKPASS", "GPG_TTY")
    app = world.app(env=dict.fromkeys(names, person))
    empty, rebased, password, tty, env = use(
        world,
        app,
        run("git init -q; git commit --allow-empty", tty=True),
        run("touch a; git add a; git commit -qm one; git rebase -i --root && git log", tty=True),
        run("echo url=https://example.invalid | git credential fill", tty=True),
        run("read answer < /dev/tty"),
        run("env"),
        config={"shell_environment_policy.set.HGEDITOR": "chosen"},
        **TRUSTED,
    )
    assert "code 1\n" in empty and "no editor opens" in empty and "code 0" in rebased and "no editor opens" in rebased
    assert "prompts disabled" in password and "code 1\n" in tty and person not in env and "HGEDITOR=chosen" in env
