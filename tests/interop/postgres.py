"""A real Postgres on loopback, in a directory of its own."""

import asyncio
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import asyncpg

PROGRAMS = Path(__file__).resolve().parents[2] / ".interop" / "postgres" / "bin"
PASSWORD = "not-for-logs"


class Postgres:
    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="moorage-postgres-"))
        self._names = count(1)
        # It refuses to run as root.
        nobody = pwd.getpwnam("nobody")
        self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid} if os.geteuid() == 0 else {}
        if self._user:
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (self.directory / "password").write_text(PASSWORD)
        self._run(
            "initdb", "-D", "data", "-U", "moorage", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "-N"
        )
        with (self.directory / "data" / "postgresql.conf").open("a") as file:
            file.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n")
        self.start()

    def url(self, database):
        return f"postgresql://moorage:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """Its URL."""
        name = f"store{next(self._names)}"
        query(self.url("postgres"), f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        self._run("pg_ctl", "start", "-D", "data", "-w", "-l", "log")

    def stop(self, mode="fast"):
        """`immediate` is a crash."""
        self._run("pg_ctl", "stop", "-D", "data", "-w", "-m", mode)

    def dump(self, url):
        return self._run("pg_dump", "--no-password", url)

    def close(self):
        if (self.directory / "data" / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.directory)

    def _run(self, program, *arguments):
        command, env = [PROGRAMS / program, *arguments], {"PATH": "/usr/bin:/bin", "LC_ALL": "C"}
        done = subprocess.run(command, cwd=self.directory, env=env, capture_output=True, timeout=120, **self._user)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()


def query(url, statement, *values):
    async def run():
        connection = await asyncpg.connect(url)
        try:
            return [tuple(row) for row in await connection.fetch(statement, *values)]
        finally:
            await connection.close()

    return asyncio.run(run())
