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
        self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}
        if self._user:
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
        self._programs = self._reachable_programs()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (self.directory / "password").write_text(PASSWORD)
        (self.directory / "password").chmod(0o644)
        self._run(
            "initdb", "-D", "data", "-U", "moorage", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "-N"
        )
        with (self.directory / "data" / "postgresql.conf").open("a") as file:
            file.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n")
        self.start()

    def url(self, database):
        return f"postgresql://moorage:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        """Its URL."""
        name = f"store{next(self._names)}"
        query(self.url("postgres"), f"CREATE DATABASE {name} {options}")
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

    def _reachable_programs(self):
        """`nobody` cannot enter a checkout below /root, and then gets a copy."""
        assert (PROGRAMS / "initdb").exists(), "Postgres is not installed. Run `make .interop/.postgres`."
        installed = PROGRAMS.resolve()
        if not self._user or self._can("-x", installed / "initdb"):
            return installed
        assert self._can("-w", self.directory), f"`nobody` cannot enter {self.directory}. Set TMPDIR=/tmp."
        for part in ("bin", "lib", "share"):
            shutil.copytree(installed.parent / part, self.directory / "programs" / part, symlinks=True)
        subprocess.run(["chmod", "-R", "a+rX", self.directory / "programs"], check=True)
        return self.directory / "programs" / "bin"

    def _can(self, flag, path):
        return subprocess.run(["test", flag, path], cwd="/", **self._user).returncode == 0

    def _run(self, program, *arguments):
        command, env = [self._programs / program, *arguments], {"PATH": "/usr/bin:/bin", "LC_ALL": "C"}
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
