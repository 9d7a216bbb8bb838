"""Choosing a backend, with scripts that stand in for bwrap."""

import asyncio
import os
import sys

import pytest

from moorage.domain.errors import SandboxError
from moorage.sandbox import detect
from moorage.sandbox.paths import READ, WRITE
from moorage.sandbox.policy import Confinement

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="bwrap is looked for only on Linux")
READ_ONLY = Confinement(rules=(("/", READ),))


@pytest.fixture
def backends(tmp_path, monkeypatch):
    monkeypatch.setattr(detect, "_ALWAYS_WRITABLE", ())
    return detect.Backends(tmp_path)


def fake(directory, script):
    directory.mkdir(exist_ok=True)
    (directory / "bwrap").write_text(f"#!/bin/sh\necho >> {directory}/runs\n{script}\n")
    (directory / "bwrap").chmod(0o755)
    return {"PATH": str(directory)}


def test_callers_share_one_probe_even_if_one_leaves(backends, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    env = fake(tmp_path, f"read line < {gate}; exit 42")

    async def main():
        first, *rest = [asyncio.create_task(backends.choose("auto", env, READ_ONLY)) for _ in range(4)]
        with await asyncio.to_thread(open, gate, "w"):
            first.cancel()
        return [*await asyncio.gather(*rest), await backends.choose("auto", env, READ_ONLY)]

    assert {backend.name for backend in asyncio.run(main())} == {"bubblewrap"}
    assert (tmp_path / "runs").read_text() == "\n"


@pytest.mark.parametrize(("retry", "runs"), [(600, 1), (0, 2)])
def test_a_failure_gives_the_cause_and_is_kept_for_a_while(backends, tmp_path, monkeypatch, retry, runs):
    monkeypatch.setattr(detect, "RETRY_SECONDS", retry)
    env = fake(tmp_path, "echo no namespaces >&2; exit 1")
    for _ in range(2):
        with pytest.raises(SandboxError, match=r"no namespaces.*Allow bubblewrap"):
            asyncio.run(backends.choose("bubblewrap", env, READ_ONLY))
    assert (tmp_path / "runs").read_text() == "\n" * runs


def test_auto_falls_back_to_landlock(backends, tmp_path, monkeypatch):
    monkeypatch.setattr(detect, "_probe_landlock", lambda: detect.Landlock(6))
    assert asyncio.run(backends.choose("auto", fake(tmp_path, "exit 1"), READ_ONLY)).name == "landlock"


@pytest.mark.parametrize(("switch", "fix"), [("1", "bwrap-userns-restrict"), ("0", "create user namespaces")])
def test_falling_back_gives_the_true_cause_and_fix(backends, tmp_path, monkeypatch, switch, fix):
    (tmp_path / "switch").write_text(f"{switch}\n")
    monkeypatch.setattr(detect, "_APPARMOR_SWITCH", tmp_path / "switch")
    monkeypatch.setattr(detect, "_probe_landlock", lambda: detect.Landlock(6))
    env = fake(tmp_path, "echo bwrap: setting up uid map: Permission denied >&2; exit 1")
    told = asyncio.run(backends.choose("auto", env, READ_ONLY)).because
    assert "uid map: Permission denied" in told and fix in told and "Install bubblewrap" not in told
    backend = asyncio.run(backends.choose("auto", {"PATH": ""}, READ_ONLY))
    assert "Install bubblewrap" in backend.because and backend.caveats(READ_ONLY) == []


def test_a_probe_has_a_deadline(backends, tmp_path, monkeypatch):
    monkeypatch.setattr(detect, "PROBE_SECONDS", 0.2)
    os.mkfifo(tmp_path / "never")
    with pytest.raises(SandboxError, match="did not finish"):
        asyncio.run(backends.choose("bubblewrap", fake(tmp_path, f"read line < {tmp_path}/never"), READ_ONLY))


def test_a_bwrap_that_any_thread_could_write_is_never_run(backends, tmp_path, monkeypatch):
    work = tmp_path.resolve() / "work"
    fake(work, "exit 42")
    (tmp_path / "bwrap").symlink_to(work / "bwrap")
    monkeypatch.chdir(work)
    for confinement in (Confinement(rules=(("/", READ), (str(work), WRITE))), READ_ONLY):
        with pytest.raises(SandboxError, match="no bwrap on PATH"):
            asyncio.run(backends.choose("bubblewrap", {"PATH": f"{work}:{tmp_path}:.:"}, confinement))
    assert not (work / "runs").exists()


def test_none_is_an_error_and_not_an_open_door(backends):
    with pytest.raises(SandboxError, match="sandbox_backend"):
        asyncio.run(backends.choose("none", {}, READ_ONLY))


def test_macos_gets_seatbelt(backends, monkeypatch):
    monkeypatch.setattr(detect, "_run", lambda argv: (42 if argv[0] == "/usr/bin/sandbox-exec" else 1, ""))
    monkeypatch.setattr(sys, "platform", "darwin")
    assert asyncio.run(backends.choose("auto", {}, READ_ONLY)).name == "seatbelt"
    with pytest.raises(SandboxError, match="only on Linux"):
        asyncio.run(backends.choose("landlock", {}, READ_ONLY))
