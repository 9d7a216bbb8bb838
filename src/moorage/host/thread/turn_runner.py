"""Gathering what a turn runs with."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from moorage.agent import context
from moorage.agent.loop import TurnSetup, run_compaction, run_turn
from moorage.config.layers import codex_home
from moorage.config.load import Config
from moorage.config.project_docs import read_project_docs
from moorage.config.skills.skills import briefing, find_skills
from moorage.domain import review
from moorage.domain.commands import EndTurn, FinishItems
from moorage.domain.errors import KeyRefusedError, SandboxError
from moorage.domain.events import Answer, KeyRefused, Notice, Question, TurnStarted
from moorage.domain.settings import ClientContext, Sandbox, ThreadSettings
from moorage.host.servers.editor import tools_to_freeze
from moorage.host.servers.leases import LeaseSet
from moorage.host.services import Services
from moorage.host.thread.client_calls import ClientCalls
from moorage.host.thread.journal import Journal
from moorage.pool.holder import Ask
from moorage.providers.base import ModelRequest, Note, Provider
from moorage.providers.registry import make_provider
from moorage.providers.tool_terms import ToolTerms
from moorage.runtime.tasks import Tasks
from moorage.sandbox.policy import Confinement, confine
from moorage.tools.base import Invocation
from moorage.tools.client import client_tools
from moorage.tools.command.processes import RunningCommands
from moorage.tools.command.runner import Runner
from moorage.tools.context import ToolContext
from moorage.tools.gate import Gate
from moorage.tools.mcp.sandbox_state import sandbox_state
from moorage.tools.output.spill import Spill
from moorage.tools.toolset import ToolBudget, build_toolset, builtin_tools
from moorage.wire.codec import valid_text
from moorage.wire.mcp import SANDBOX_STATE, JsonObject

_NOT_SUPPLIED = (
    "This turn runs without the editor's MCP servers ({}), which are never stored. "
    "Open the thread in the editor again to bring them back."
)


class TurnRunner:
    """Runs one thread's turns, in the environment of the client that loaded it."""

    def __init__(
        self,
        services: Services,
        config: Config,
        client: ClientContext,
        journal: Journal,
        selection: LeaseSet,
        client_calls: ClientCalls,
    ) -> None:
        self._services, self._config, self._client = services, config, client
        self._journal, self._selection = journal, selection
        self._warned: set[str] = set()
        self._spill = Spill(services.home, journal.state.lineage)
        self._lessons: dict[tuple[str, str], tuple[ToolTerms, ToolBudget]] = {}
        self.plugin_paths = config.plugin_paths
        self._described: tuple[ThreadSettings, JsonObject] | None = None
        """The sandbox state of those settings. Making it would be a quarter of the daemon's work for a call."""
        self.sessions = RunningCommands(services.spawner)
        self._client_calls = client_calls
        self._user_commands: list[asyncio.Task[None]] = []
        self._tasks = Tasks()

    def provider(self, settings: ThreadSettings) -> Provider:
        """Raises ConfigError if no turn could run with these settings."""
        definition = self._config.provider(settings.provider)
        services, (terms, _) = self._services, self._lessons_for(settings)
        return make_provider(services.http, definition, settings.model, self._client.env, services.home, terms)

    def settings_for_queue(self) -> ThreadSettings:
        """With a client behind it, a turn that cannot run fails, and says why."""
        settings, defaults = self._journal.state.settings, self._config.defaults
        if self._client.is_absent and not settings.model:
            defaults = Config(self._services.home, self._client).defaults  # there may have been a login since
        if not settings.model:
            settings = replace(settings, model=defaults.model, provider=defaults.provider)
        if self._client.is_absent:
            self.provider(settings)
        return settings

    def call_meta(self) -> JsonObject:
        """The `_meta` for a call by this thread. The pool takes the sandbox out for a server that did not ask."""
        state = self._journal.state
        if self._described is None or self._described[0] is not state.settings:
            self._described = state.settings, sandbox_state(state.settings, self._client.env)
        return {"threadId": state.id, SANDBOX_STATE: self._described[1]}

    async def run(self, started: TurnStarted, put: Callable[[Question], Awaitable[Answer]], elicit: Ask) -> None:
        state, finish = self._journal.state, partial(self._finish, started.turn_id)
        if started.only_runs and await finish():
            return
        settings, builtin = state.settings, self._config.builtin_tools
        if started.reviews:
            settings = replace(settings, sandbox=Sandbox("read-only"), base_instructions=review.INSTRUCTIONS)
            builtin = tuple(name for name in builtin if name != "apply_patch")
        provider = self.provider(settings)
        self._selection.move_to(settings.cwd)
        await self._selection.prepare_turn(self._journal.publish)
        if freeze := tools_to_freeze(state, self._selection.leases.values()):
            await self._journal.submit(freeze)
        if missing := [name for name in state.editor_names if not self._selection.has(name)]:
            self._journal.publish(Notice(_NOT_SUPPLIED.format(", ".join(missing))))
        place = self._workplace(started.turn_id, settings, put, elicit)
        own = builtin_tools(place, builtin, self.sessions)
        own += client_tools(state.client_tools, place, self._client_calls.result)
        toolset = await build_toolset(
            place,
            own,
            self._selection.leases.values(),
            *self._lessons_for(settings),
            offers_resources="mcp_resources" in builtin,
        )
        request = ModelRequest(
            model=settings.model,
            instructions=settings.base_instructions or context.BASE_INSTRUCTIONS,
            history=(),
            tools=(),
            effort=settings.effort,
            cache_key=state.id,
            output_schema=started.output_schema,
        )
        agent = TurnSetup(
            log=self._journal,
            turn_id=started.turn_id,
            provider=provider,
            request=request,
            preamble=await self._preamble(settings, toolset.briefing()),
            toolset=toolset,
            compact_at_tokens=self._config.compact_at_tokens,
            window=self._config.context_window or None,
            finish=finish,
        )
        try:
            await (run_compaction(agent, started.focus) if started.compacts else run_turn(agent))
        except KeyRefusedError:
            self._journal.publish(KeyRefused(started.turn_id))
            raise

    def user_command(self, turn_id: str, item_id: str, line: str, seconds: float) -> Invocation:
        """The user typed it, so nothing confines it and nobody is asked."""
        settings = replace(self._journal.state.settings, sandbox=Sandbox("danger-full-access"), approval="never")
        place = self._workplace(turn_id, settings, _nobody, _nobody)
        return Runner(place, self.sessions).prepare_for_user(item_id, line, seconds)

    def run_beside(self, turn_id: str, command: Invocation) -> None:
        async def run() -> None:
            await self._journal.submit(FinishItems(turn_id, [await command.run()]))

        self._user_commands.append(self._tasks.start(run()))

    def cut_short(self, turn_id: str, *, is_interrupt: bool) -> None:
        if is_interrupt or self._user_commands:
            self.sessions.end(turn_id)
        self._tasks.cancel()
        self._user_commands.clear()

    def close(self) -> None:
        self._tasks.cancel()
        self.sessions.end()
        self._spill.tidy()

    async def _finish(self, turn_id: str) -> bool:
        while True:
            while self._user_commands:
                await self._user_commands[0]
                del self._user_commands[0]
            if await self._journal.submit(EndTurn(turn_id, "completed")):
                return True
            if not self._user_commands:
                return False

    def _lessons_for(self, settings: ThreadSettings) -> tuple[ToolTerms, ToolBudget]:
        """What the thread has learnt of how each of its models takes tools."""
        config, key = self._config, (settings.provider, settings.model)
        if key not in self._lessons:
            terms = ToolTerms(config.provider(settings.provider).wire_api, settings.model)
            self._lessons[key] = terms, ToolBudget(config.context_window, config.tool_search_share)
        return self._lessons[key]

    def _workplace(
        self, turn_id: str, settings: ThreadSettings, put: Callable[[Question], Awaitable[Answer]], elicit: Ask
    ) -> ToolContext:
        journal, backends = self._journal, self._services.backends
        return ToolContext(
            thread_id=journal.state.id,
            turn_id=turn_id,
            settings=settings,
            env=self._config.command_env,
            umask=self._client.umask,
            output_budget=self._config.output_budget,
            spill=self._spill,
            consent=Gate(self._services.home, settings, journal.state.grants, put, journal.publish),
            confinement=partial(self._confinement, settings),
            in_workspace=partial(self._in_workspace, settings),
            backend=partial(backends.choose, self._config.sandbox_backend, self._client.env),
            call_meta=self.call_meta,
            publish=journal.publish,
            warn_once=self._warn_once,
            elicit=elicit,
        )

    def _confinement(self, settings: ThreadSettings) -> Confinement | None:
        if settings.sandbox.mode == "danger-full-access":
            return None
        try:
            spill = self._spill.directory()
        except OSError as error:
            raise SandboxError(f"{error.filename} cannot be made: {error.strerror}. Check its disk.") from None
        home, client = self._services.home, self._client
        return confine(settings.sandbox, settings.cwd, client.env, home, codex_home(client), spill, self.plugin_paths)

    def _in_workspace(self, settings: ThreadSettings, paths: Iterable[str]) -> bool:
        only = Sandbox("workspace-write", settings.folders, exclude_slash_tmp=True, exclude_tmpdir_env_var=True)
        home, client = self._services.home, self._client
        confinement = confine(only, settings.cwd, client.env, home, codex_home(client), None, self.plugin_paths)
        return all(map(confinement.may_write, paths))

    async def _preamble(self, settings: ThreadSettings, about_servers: list[str]) -> list[Note]:
        homes = [self._services.home, codex_home(self._client)]
        confinement_now = cache(partial(self._confinement, settings))  # needed only if there is a document or a skill

        def may_read(path: str) -> bool:
            confinement = confinement_now()
            return confinement is None or confinement.may_read(path)

        docs, warnings = read_project_docs(homes, Path(settings.cwd), self._config.project_doc_max_bytes, may_read)
        skills, faults = await asyncio.to_thread(find_skills, self._config, settings.cwd, self._client.env, may_read)
        for warning in [*warnings, *(f"The skill at {path} is left out. {why}" for path, why in faults[:10])]:
            self._warn_once(warning)
        return context.preamble(settings, docs, [*about_servers, *briefing(skills)])

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self._journal.publish(Notice(valid_text(warning)))


async def _nobody(*_: object) -> Answer:
    return Answer("decline")
