"""A machine on which bwrap works, but moorage itself may make no namespace, as under Ubuntu's AppArmor."""

import asyncio
import socket

from moorage.process.child import Program, Spawner
from moorage.sandbox.network import trial
from moorage.tools.command.network import SharedNetwork


def test_commands_keep_their_own_network_and_everyone_is_told_why(tmp_path, monkeypatch):
    def refuse(_, reply, *__):
        with socket.socket(fileno=reply) as channel:
            channel.send(b"Operation not permitted")

    monkeypatch.setattr(Spawner, "ask_for_sockets", refuse)
    monkeypatch.setattr(trial, "_APPARMOR", setting := tmp_path / "restrict")
    setting.write_text("1\n")

    async def check():
        told = []
        network = SharedNetwork(Spawner(tmp_path, tmp_path), {}, told.append)
        assert await network.enter(Program("/bin/true", ("true",), {}, "/", 0), "bubblewrap") is None
        assert "Operation not permitted" in told[0] and "Each command has its own localhost" in network.news()
        assert "AppArmor" in await trial.what_is_missing("bubblewrap", tmp_path, tmp_path)

    asyncio.run(check())
