"""Reading the variables of real shells, whatever their start-up files do."""

import asyncio
import shutil

import pytest

from moorage.process.child import Spawner
from moorage.tools.command.login import reading
from moorage.tools.command.login.shells import LoginShell
from moorage.tools.command.login.variables import merged, without_writable

FILES = {"bash": ".bashrc", "zsh": ".zshrc", "fish": ".config/fish/config.fish"}


def found(name):
    return shutil.which(name) or pytest.skip(f"this machine has no {name}")


def read(home, name, text):
    (file := home / FILES[name]).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    shell = LoginShell.of({"HOME": str(home), "SHELL": found(name)})

    async def as_it_is(program):
        return program

    async def run():
        spawner = Spawner(home, home)
        try:
            return await reading.read_login(spawner, shell, as_it_is)
        finally:
            await spawner.close()

    return asyncio.run(run())


@pytest.mark.parametrize("name", FILES)
def test_start_up_files_may_print_read_and_leave_a_program_behind(tmp_path, name):
    text = "echo A=1; printf '\\0B=2'; read answer\nsleep 100 &\nexport TOOL='two\nlines'\n"
    variables = read(tmp_path, name, text)
    assert variables["TOOL"] == "two\nlines" and not variables.keys() & {"A", "B", "TMUX", "HISTFILE", "PWD"}


@pytest.mark.parametrize("name", FILES)
def test_a_program_that_hangs_is_ended_and_the_rest_is_read(tmp_path, name, monkeypatch):
    monkeypatch.setattr(reading, "PATIENCE", 1)
    assert read(tmp_path, name, "sleep 100\nexport TOOL=1\n")["TOOL"] == "1"


def test_bash_gives_what_it_has_if_it_hangs_by_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "PATIENCE", 0.6)
    assert read(tmp_path, "bash", "export TOOL=1; while :; do :; done")["TOOL"] == "1"


@pytest.mark.parametrize("name", FILES)
def test_a_shell_that_takes_the_place_of_bash_is_asked(tmp_path, name):
    (file := tmp_path / FILES[name]).parent.mkdir(parents=True, exist_ok=True)
    file.write_text("export SECOND=2")
    variables = read(tmp_path, "bash", f"export FIRST=1; exec {found(name)}")
    assert variables["FIRST"] == "1" and variables.get("SECOND") == (None if name == "bash" else "2")


@pytest.mark.parametrize("last", ["exec false", "exit", "exec >/dev/null", "PROMPT_COMMAND='export TOOL=1'; TOOL=0"])
def test_bash_is_read_however_it_ends_and_keeps_its_history(tmp_path, last):
    (history := tmp_path / ".bash_history").write_text("ls\n" * 900)
    assert read(tmp_path, "bash", f"export TOOL=1\n{last}\n")["TOOL"] == "1"
    assert history.read_text() == "ls\n" * 900


@pytest.mark.parametrize(
    ("client", "login", "path"),
    [
        ("/usr/bin:/bin", "/nvm:/usr/bin:/late", "/nvm:/usr/bin:/bin:/late"),
        ("/venv:/node18:/usr/bin", "/node22:/usr/bin", "/venv:/node18:/node22:/usr/bin"),
        ("/b:/a:/usr/bin", "/a:/b:/usr/bin", "/b:/a:/usr/bin"),
        ("", "/a::/usr/bin", "/a:/usr/bin"),
    ],
)
def test_the_clients_path_keeps_its_order(client, login, path):
    assert merged({"PATH": client}, {"PATH": login}) == {"PATH": path}


def test_nothing_that_leads_to_a_writable_file_is_kept():
    login = {"PATH": "/work/bin:bin:/usr/bin", "BASH_ENV": "/work/rc", "NODE_OPTIONS": "-r /work/a.js", "SDK": "/opt"}
    assert without_writable(login, lambda path: path.startswith("/work")) == {"PATH": "/usr/bin", "SDK": "/opt"}
