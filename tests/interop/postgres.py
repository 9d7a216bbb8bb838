"""A real Postgres on loopback, in a directory of its own."""

import asyncio
import os
import pwd
import re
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
        """The folder of the programs. Where `nobody` cannot enter the checkout, as below /root, it is a copy."""
        assert (PROGRAMS / "initdb").exists(), "Postgres is not installed. Run `make .interop/.postgres`."
        installed = PROGRAMS.resolve()
        if not self._user or self._can("-x", installed / "initdb"):
            return installed
        assert self._can("-w", self.directory), f"`nobody` cannot enter {self.directory}. Set TMPDIR=/tmp."
        copy = self.directory / "programs"
        _copy_installation(installed.parent, copy)
        subprocess.run(["chmod", "-R", "a+rX", copy], check=True)
        return copy / "bin"

    def _can(self, flag, path):
        return subprocess.run(["test", flag, path], cwd="/", **self._user).returncode == 0

    def _run(self, program, *arguments):
        command, env = [self._programs / program, *arguments], {"PATH": "/usr/bin:/bin", "LC_ALL": "C"}
        done = subprocess.run(command, cwd=self.directory, env=env, capture_output=True, timeout=120, **self._user)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()


def _copy_installation(source, target):
    """Copies Postgres, and rewrites the paths that conda wrote into its programs, which would lead back to `source`.

    Each such path is a C string, followed by the zeros that conda leaves as room for a longer one.
    """
    for part in ("bin", "lib", "share"):
        shutil.copytree(source / part, target / part, symlinks=True, ignore=shutil.ignore_patterns("*.a"))
    prefix = re.search(rb"'--prefix=(.*?)'", subprocess.check_output([source / "bin" / "pg_config", "--configure"]))[1]

    def moved(found):
        text = found[0].rstrip(b"\0").replace(prefix, bytes(target))
        assert len(text) < len(found[0]), f"The path {target} is too long. Set TMPDIR=/tmp."
        return text.ljust(len(found[0]), b"\0")

    for program in (target / "bin" / name for name in ("initdb", "pg_ctl", "pg_dump", "postgres")):
        program.write_bytes(re.sub(re.escape(prefix) + rb"[^\0]*\0+", moved, program.read_bytes()))


def query(url, statement, *values):
    async def run():
        connection = await asyncpg.connect(url)
        try:
            return [tuple(row) for row in await connection.fetch(statement, *values)]
        finally:
            await connection.close()

    return asyncio.run(run())
