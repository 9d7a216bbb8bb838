"""The Engine protocol: writing a thread's log, running its turns and holding its MCP servers."""

from typing import Any, Protocol

from moorage.config.load import Config
from moorage.domain import commands as c
from moorage.domain import events as e
from moorage.domain.background import BackgroundCommand
from moorage.domain.settings import ClientContext, SettingsChange
from moorage.host.servers.leases import LeaseSet, Offer
from moorage.pool.lease import OnProgress
from moorage.wire.mcp import JsonObject


class Engine(Protocol):
    """Writes a thread's log, runs its turns and holds its MCP servers.

    LocalEngine does that in this process. A cluster puts RoutingEngine in its place, which passes each request to
    whichever node owns the thread. Neither inherits from the other, so mypy refuses a method that only one has.
    """

    @property
    def runs_here(self) -> bool:
        """Whether this process is the thread's owner."""

    # Requests of clients

    async def submit(self, command: c.Command) -> list[e.Event]:
        """Carries out a command, and returns its events once they are committed."""

    async def start_turn(self, start: c.StartTurn, change: SettingsChange, client_cwd: str) -> str:
        """Starts a turn, or joins the running one, and returns the id of the turn that took the message."""

    async def change_settings(self, change: SettingsChange, client_cwd: str) -> None:
        """Changes the settings for later turns. Relative paths start from `client_cwd`."""

    def abandon(self, turn_id: str) -> None:
        """Interrupts the given turn if it is running or about to start."""

    async def turn_closed(self) -> None:
        """Waits until a turn that is ending has ended."""

    def answer(self, question_id: int, answer: e.Answer) -> None:
        """Answers an open question. The first answer counts."""

    def wake_queue(self) -> None:
        """Starts the next queued input, if the thread is idle and not archived."""

    # The thread's background commands

    @property
    def has_commands(self) -> bool:
        """Whether any runs in this process."""

    async def commands(self) -> list[BackgroundCommand]:
        """Lists them, the oldest first."""

    async def stop_commands(self, only: str | None) -> bool:
        """Stops all of them for the user, or only the one with that id. Returns whether there was any to stop."""

    # The thread's MCP servers

    async def forward(self, server: str, method: str, params: JsonObject, on_progress: OnProgress | None = None) -> Any:
        """Sends a client's own request to one of the servers, and returns the result."""

    async def offers(self, only: str | None) -> list[Offer]:
        """What each server offers, or only the one of that name."""

    def leases(self) -> LeaseSet:
        """The leases themselves. Raises InvalidInputError if they are on another node."""

    def server_names(self) -> list[str]:
        """The servers on which this node holds a lease for the thread."""

    def server_news(self) -> list[e.ServerChanged]:
        """Where each server stands, for a viewer that has just come."""

    def reselect_servers(self) -> None:
        """Works out again which servers the thread has. A running turn keeps its own."""

    def reload_servers(self) -> None:
        """Reads the servers' configuration again."""

    # Calls from the thread and the registry

    @property
    def other_viewers(self) -> int:
        """How many viewers the thread has beyond those in its journal."""

    async def prepare(self, workspace: str) -> None:
        """Takes the leases of a thread that is loading, and starts its required servers."""

    def use_client(self, config: Config, client: ClientContext) -> None:
        """Goes over to another client's environment, as soon as no turn is running."""

    def committed(self, command: c.Command, events: list[e.Event]) -> None:
        """Acts on what the journal has just committed. `events` is empty if the command failed or changed nothing."""

    def update(self) -> None:
        """Acts on a change in who needs the open thread."""

    def stop(self) -> None:
        """Lets go of the turn, the commands and the leases at once, for a thread that this process may not run."""

    async def close(self) -> None:
        """Ends the turn in good order, and then lets go of everything."""
