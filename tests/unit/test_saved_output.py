"""What is saved of a long output, what makes room for it, and what the model is told."""

import asyncio
import os
import re
import threading
import time
from pathlib import Path

import pytest

from moorage.files import disk
from moorage.pool.server.log import ServerLog
from moorage.tools.output import room, spill
from moorage.tools.output.excerpt import WHERE_SAVED, shorten
from moorage.tools.output.recording import Recording
from moorage.tools.output.spill import Spill


def saved(owner, size, hours_ago=0.0):
    path = Path(owner.save(b"x" * size, "txt"))
    os.utime(path, (time.time() - hours_ago * 3600,) * 2)
    return path


def test_a_thread_pushes_out_stale_output_and_its_own_but_not_anothers(tmp_path, monkeypatch):
    monkeypatch.setattr(room, "MAX_TOTAL_BYTES", 1600)
    other, parent, fork = Spill(tmp_path, "a", "a"), Spill(tmp_path, "b", "b"), Spill(tmp_path, "b", "c")
    stale, fresh = saved(other, 200, 2), [saved(other, 200, 0.9), saved(parent, 200, 0.9)]
    own = [saved(fork, 200, 0.5 - number / 100) for number in range(20)]
    assert all(path.exists() for path in [*fresh, *own[-4:]]) and not stale.exists() and not own[0].exists()
    assert sum(path.stat().st_size for path in tmp_path.glob("spill/*/*")) <= 1600


def test_fresh_output_of_others_keeps_no_thread_from_saving(tmp_path, monkeypatch):
    monkeypatch.setattr(room, "MAX_TOTAL_BYTES", 1600)
    paths = [saved(Spill(tmp_path, name, name), 300) for name in "abcdefgh"]
    room.prune(tmp_path)
    assert all(path.exists() for path in paths)


def test_saving_looks_at_the_other_files_only_when_the_allowance_is_spent(tmp_path, monkeypatch):
    monkeypatch.setattr(room, "MAX_TOTAL_BYTES", 1600)
    expired = saved(Spill(tmp_path, "a"), 100, 8 * 24)
    for _ in range(15):
        saved(Spill(tmp_path, "b"), 100)
    assert expired.exists()
    saved(Spill(tmp_path, "b"), 100)
    assert not expired.exists()


def test_the_model_is_told_what_was_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "MAX_FILE_BYTES", 100)
    text = "".join(f"{number:03}é" for number in range(200))
    cut = shorten(text, 20, Spill(tmp_path, "a"))
    path = re.fullmatch(r"The first 100 bytes are in (\S+)\]", WHERE_SAVED.search(cut)[0])[1]
    assert Path(path).read_text() == text[:80]
    assert "dropped the 890 bytes before the end" in cut and cut.endswith("\n198é199é")


def test_neither_output_nor_logs_take_the_last_room(tmp_path, monkeypatch):
    small = os.statvfs_result((4096, 4096, 10_000, 100, 100, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda path: small)
    assert "nearly full" in shorten("x" * 100, 20, Spill(tmp_path, "a"))
    with pytest.raises(OSError, match="nearly full"):
        Spill(tmp_path, "a").save(b"sound", "wav")
    ServerLog(str(tmp_path / "logs/one.log"), list).write("stderr", ["hello"])
    assert not list(tmp_path.glob("*/*"))


def test_a_recording_asks_its_source_to_wait_for_a_slow_disk_and_loses_nothing(tmp_path, monkeypatch):
    is_quick, admit = threading.Event(), room.admit
    monkeypatch.setattr(room, "admit", lambda *given: is_quick.wait(30) and admit(*given))

    async def record():
        caught_up, chunks = asyncio.Event(), []
        recording = Recording(20, Spill(tmp_path, "a"), caught_up.set)
        while not recording.is_behind:
            chunks.append(os.urandom(1 << 16))
            recording.add(chunks[-1])
        is_quick.set()
        await caught_up.wait()
        assert not recording.is_behind
        recording.add(b"the end")
        return b"".join(chunks) + b"the end", await recording.finish()

    whole, text = asyncio.run(record())
    assert Path(re.search(r"All of it is in (\S+)\]", text)[1]).read_bytes() == whole


def test_measuring_follows_no_link_counts_a_file_once_and_admits_what_it_skipped(tmp_path):
    (tmp_path / "tmp/deep").mkdir(parents=True)
    (tmp_path / "tmp/deep/big").write_bytes(os.urandom(2 << 20))
    os.link(tmp_path / "tmp/deep/big", tmp_path / "tmp/again")
    (tmp_path / "link").symlink_to("tmp")
    usage = disk.measure(tmp_path, 30)
    assert disk.describe(usage) == "The home takes 2 MiB: tmp/ 2 MiB." and "tmp/" in disk.advice(usage)
    (tmp_path / "logs").mkdir()
    for number in range(299):
        (tmp_path / f"logs/{number}").touch()
    assert re.search(r"logs/ \d+ KiB in 300 files", disk.describe(disk.measure(tmp_path, 30)))
    assert "takes over" in disk.describe(disk.measure(tmp_path, 0))
