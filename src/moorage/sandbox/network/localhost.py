"""A private localhost: a namespace with its commands, the proxy that leads out, and the ports that lead in."""

import asyncio
import importlib
from collections.abc import Awaitable, Callable, Mapping

from moorage.process.child import Child, Program
from moorage.runtime.tasks import Tasks
from moorage.sandbox.network import hosts
from moorage.sandbox.network.connections import Listener, Stream
from moorage.sandbox.network.namespace import PROXY_PORT, Namespace
from moorage.sandbox.network.ports import Ports
from moorage.sandbox.network.route import Route, Target

_LOOK_SECONDS = 0.5
_PROXY_VARIABLES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"),
    # A proxy in these tools' own files would win over the variables above.
    *("npm_config_proxy", "npm_config_https_proxy", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY", "PIP_PROXY"),
    "CARGO_HTTP_PROXY",
)
_VARIABLES = {
    **dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{PROXY_PORT}"),
    **dict.fromkeys(("NO_PROXY", "no_proxy", "npm_config_noproxy"), ",".join(hosts.OWN)),
    "NODE_USE_ENV_PROXY": "1",
}
_REPLACED = {name.lower() for name in _VARIABLES}


class Localhost:
    """The network that some of a thread's commands share. It has a timer only while one of them runs."""

    def __init__(
        self,
        namespace: Namespace,
        ports: Ports,
        leave: Callable[[Target], Awaitable[Route]],
        on_idle: Callable[[], None],
    ) -> None:
        """`leave` decides about a target outside, and connects. `on_idle` is called when no command is left."""
        self._namespace, self.ports, self._leave, self._on_idle = namespace, ports, leave, on_idle
        self._tasks = Tasks()
        self._proxy = Listener(namespace.listener, self._serve, self._tasks)
        self._commands = 0
        self._timer: asyncio.TimerHandle | None = None
        self._is_closed = False

    @property
    def is_idle(self) -> bool:
        return not self._commands

    def inside(self, program: Program) -> Program:
        """The program as it starts in here. It never sees the user's own proxy, whose address may hold a password."""
        return program._replace(env=_with_proxy(program.env), namespaces=self._namespace.files)

    def follow(self, child: Child) -> None:
        """Looks for ports to publish until the command, and all that it started, is gone."""
        self._commands += 1
        child.gone.add_done_callback(self._on_gone)
        self._look_later()

    def close(self) -> None:
        self._is_closed = True
        if self._timer:
            self._timer.cancel()
        self._tasks.cancel()
        self._proxy.close()
        self.ports.close()
        self._namespace.close()

    def _look_later(self) -> None:
        if self._commands and not (self._timer or self._is_closed):
            self._timer = asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._look)

    def _look(self) -> None:
        self._timer = None
        self.ports.update()
        self._look_later()

    def _on_gone(self, _: object) -> None:
        self._commands -= 1
        if self._is_closed:
            return
        if self.ports.inside:
            self.ports.update()
        if self.is_idle:
            self._on_idle()

    async def _serve(self, stream: Stream) -> None:
        # Most threads never connect anywhere, and h11 is slow to import.
        proxy = await asyncio.to_thread(importlib.import_module, "moorage.sandbox.network.proxy")
        await proxy.serve(stream, self._reach)

    async def _reach(self, target: Target) -> Route:
        if target.host not in hosts.OWN:
            return await self._leave(target)
        # Some programs ignore NO_PROXY.
        self.ports.update()
        if (address := self.ports.inside.get(target.port)) is None:
            raise ConnectionRefusedError("nothing listens on that port of the thread's own localhost")
        return Route(await Stream.of(await self._namespace.connect(address, target.port)))


def _with_proxy(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name.lower() not in _REPLACED} | _VARIABLES
