"""`moorage ps`: what is running, and why."""

import json
from argparse import Namespace
from collections.abc import Iterator

from moorage import home as files
from moorage.cli.commands.ps import background
from moorage.cli.ui.terminal import counted, harmless, one_line, remark, table
from moorage.client import link
from moorage.client.conversation import Conversation, Message

_HEADINGS = ("SERVER", "STATE", "PID", "MEMORY", "HOLDERS", "SHARING", "WHY")
_WIDTH = 400


def run(options: Namespace) -> int:
    caller = link.DaemonCaller("app-server", options.profile, options.overrides)
    caller.is_urgent = True
    sock = link.connect_if_running(files.find_home(), caller)
    nothing: Message = {"daemon": None, "servers": [], "warnings": [], "saved": None, "commands": []}
    conversation = Conversation(sock, "moorage-ps") if sock else None
    status = conversation.call("moorage/status", {}) if conversation else nothing
    commands = status.get("commands", [])  # an older daemon reports none
    if options.stop is not None:
        stopped = background.stop(conversation, commands, options.stop)
        said = f"Stopped {options.stop}: {one_line(stopped['command'], _WIDTH)}"
        print(json.dumps({"stopped": stopped}, indent=2) if options.json else harmless(said))
        return 0
    if options.json:
        print(json.dumps(status, indent=2))
        return 0
    print(harmless("\n".join([*_lines(status), *background.lines(commands)])))
    errors = {server["last_error"] for server in status["servers"]}
    for warning in [*status["warnings"], *status.get("untrusted", ())]:
        if warning not in errors:
            remark(f"warning: {warning}")
    return 0


def _lines(status: Message) -> Iterator[str]:
    daemon, servers = status["daemon"], status["servers"]
    if daemon is None:
        yield "No daemon is running. One starts with the first client; what runs under --no-daemon is not shown here."
        return
    node = f"node {daemon['node']}, " if "node" in daemon else ""
    yield (
        f"Daemon: {node}pid {daemon['pid']}, {_megabytes(daemon['memory_bytes'])}, "
        f"threads loaded: {daemon['threads']}, turns running: {daemon['turns']}\n"
    )
    if not servers:
        yield "No MCP server is configured. Add one with `moorage mcp add`."
        return
    yield table([_HEADINGS, *(_row(server, servers) for server in servers)])
    if sharing := [*_agents(servers), *_savings(status.get("saved"))]:  # an older daemon reports neither
        yield ""
        yield from sharing
    if notes := dict.fromkeys(_notes(servers)):
        yield ""
        yield from notes
    for name, error in dict.fromkeys((each["name"], each["last_error"]) for each in servers if each["last_error"]):
        yield f"\nLast error of {name}: {error}"


def _agents(servers: list[Message]) -> Iterator[str]:
    for each in servers:
        if agents := each.get("agents"):
            holders = [one_line(label, _WIDTH) for label in agents]
            if threads := len(each["holders"]) - len(agents):
                holders.append(counted(threads, "thread"))
            yield f"{_named(each)} is held by {', '.join(holders)}"


def _savings(saved: Message | None) -> Iterator[str]:
    if saved and saved["processes"]:
        memory = f" and about {_megabytes(saved['memory_bytes'])}" if saved["memory_bytes"] else ""
        yield f"Saved by sharing: {counted(saved['processes'], 'process', 'processes')}{memory}"
        if saved["relays"]:
            cost = f", {_megabytes(saved['relay_memory_bytes'])}" if saved["relay_memory_bytes"] else ""
            yield f"Spent on that, besides the daemon: {counted(saved['relays'], 'relay')}{cost}"


def _notes(servers: list[Message]) -> Iterator[str]:
    for each in servers:
        if differences := each.get("differs_in"):
            yield one_line(f"The holders of {each['name']} are kept apart by: {', '.join(differences)}", _WIDTH)
    for each in servers:
        if each.get("runs"):
            yield one_line(f"{each['name']} is configured as: {each['command']}", _WIDTH)
            yield one_line(f"{each['name']} runs directly as: {each['runs']}", _WIDTH)
    if everywhere := dict.fromkeys(each["name"] for each in servers if each.get("scope") == "machine"):
        yield f"Serving all workspaces: {', '.join(everywhere)}"
    for purpose in filter(None, dict.fromkeys(each["started_for"] for each in servers)):
        started = [each for each in servers if each["started_for"] == purpose]
        names = map(_named, started)
        yield f"Started for {purpose}: {', '.join(names)}"
    for each in servers:
        for tool, reason in each["withheld"].items():
            yield one_line(f"Withheld from the model: {each['name']}.{tool} ({reason})", _WIDTH)


def _row(server: Message, servers: list[Message]) -> tuple[str, ...]:
    directories = {other["cwd"] for other in servers if other["name"] == server["name"]}
    return (
        server["name"],
        server["state"],
        str(server["pid"] or "-"),
        _megabytes(server["memory_bytes"]),
        str(len(server["holders"])),
        server["sharing"],
        server["reason"] + (f" (in {server['cwd']})" if len(directories) > 1 else ""),
    )


def _named(server: Message) -> str:
    return f"{server['name']} (pid {server['pid']})" if server["pid"] else str(server["name"])


def _megabytes(size: int | None) -> str:
    return "-" if size is None else f"{size / 1e6:.0f} MB"
