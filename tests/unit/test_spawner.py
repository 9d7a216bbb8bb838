"""Sending orders to the keeper, with the errors of macOS simulated."""

import asyncio
import errno
import os
import socket

import pytest

from moorage.process.child import Program, Spawner


@pytest.mark.parametrize("code", [errno.EMSGSIZE, errno.ENOBUFS])
def test_a_full_socket_delays_a_start_and_ends_no_other_child(tmp_path, monkeypatch, code):
    sizes, send_fds = [], socket.send_fds

    def nearly_full(control, buffers, fds):
        sizes.append(len(buffers[0]))
        if len(sizes) in (2, 3):
            raise OSError(code, os.strerror(code))
        return send_fds(control, buffers, fds)

    async def main():
        spawner, (reading, writing) = Spawner(tmp_path, tmp_path), os.pipe()
        program = Program("/bin/sh", ("sh", "-c", "cat; exit 7"), {"PATH": os.defpath, "BIG": "x" * 20_000}, "/", 0)
        first = spawner.spawn(program, [reading, *(os.open(os.devnull, os.O_RDWR) for _ in range(2))])
        await first.wait_launched()
        second = spawner.spawn(program, [os.open(os.devnull, os.O_RDWR) for _ in range(3)])
        try:
            async with asyncio.timeout(30):
                assert await second.exited == 7 and not first.exited.done()
                os.close(writing)
                assert await first.exited == 7
        finally:
            await spawner.close()

    monkeypatch.setattr(socket, "send_fds", nearly_full)
    asyncio.run(main())
    assert sizes == [4] * 4
