"""Trying whether threads can have a private localhost here, for `moorage doctor`."""

from contextlib import closing, suppress
from pathlib import Path

from moorage.process.child import Spawner
from moorage.sandbox.network import socket_table
from moorage.sandbox.network.namespace import Namespace

_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


async def what_is_missing(backend: str, home: Path, run_directory: Path) -> str | None:
    """Says what of a thread's network does not work under this backend, with the cause and the fix."""
    if backend != "bubblewrap":
        return f"Under {backend}, commands have no localhost and reach no host. Those need bubblewrap, on Linux."
    spawner = Spawner(home, run_directory)
    try:
        namespace = await Namespace.make(spawner)
    except OSError as error:
        return (
            f"Each command has its own localhost and reaches no host, as no namespace can be made ({error}). {_fix()}"
        )
    finally:
        await spawner.close()
    with closing(namespace):
        try:
            socket_table.listening(namespace.table)
        except OSError as error:
            return f"No port can be published, as the kernel lists none ({error}). Load its module tcp_diag."
    return None


def _fix() -> str:
    with suppress(OSError):
        if _APPARMOR.read_text().strip() == "1":
            return (
                "AppArmor lets bwrap make user namespaces, but not moorage's Python. Give that Python a profile with "
                "the rule `userns,`, or set the sysctl kernel.apparmor_restrict_unprivileged_userns to 0."
            )
    return "Allow this user to make user and network namespaces, as with the sysctl user.max_user_namespaces."
