"""The commands that show a thread's MCP servers, skills and hooks."""

from moorage.cli.chat.commands.base import Chat, Command, columns, fitted_columns
from moorage.cli.chat.sending.images import written
from moorage.cli.chat.sending.messages import Json, send, skills
from moorage.cli.connect.threads import from_home
from moorage.cli.ui.items import Block
from moorage.cli.ui.styled import marked, note, warning
from moorage.cli.ui.terminal import one_line
from moorage.domain.errors import InvalidInputError

_TRUST = {
    "untrusted": "not trusted, so it does not run",
    "modified": "changed since it was trusted, so it does not run",
}


async def _mcp(chat: Chat, name: str) -> Block:
    servers = {each["name"]: each for each in (await chat.thread.request("mcpServerStatus/list"))["data"]}
    if not servers:
        return [note("This thread has no MCP servers. `moorage mcp add` adds one.")]
    if not name:
        rows = [(each, _about_server(server)) for each, server in servers.items()]
        return [*fitted_columns(rows), note("/mcp NAME lists a server's tools.")]
    if name not in servers:
        raise InvalidInputError(f"This thread has no MCP server {name[:50]!r}. It has {', '.join(servers)}.")
    tools = [(each, one_line(tool.get("description") or "", 120)) for each, tool in servers[name]["tools"].items()]
    return [*columns([(name, _about_server(servers[name]))], 0), *fitted_columns(tools)]


def _about_server(server: Json) -> str:
    count, status = len(server["tools"]), server["runtimeStatus"]
    facts = ["starts when needed" if status == "notStarted" else status, f"{count} tool{'s' * (count != 1)}"]
    if server["authStatus"] == "notLoggedIn":
        facts.append(f"needs `moorage mcp login {server['name']}`")
    return " · ".join(filter(None, [*facts, one_line(server["toolsError"] or "", 400)]))


async def _skills(chat: Chat, words: str) -> Block:
    listing = await skills(chat.thread)
    if words:
        name, *task = words.removeprefix("$").split(maxsplit=1) or [""]
        if name not in (each["name"] for each in listing["skills"] if each["enabled"]):
            raise InvalidInputError(f"There is no enabled skill {name[:50]!r}. /skills lists them.")
        await send(chat.thread, " ".join([f"${written(name)}", *task]))
        return []
    rows = [
        (f"${each['name']}", "disabled" if not each["enabled"] else each["shortDescription"] or each["description"])
        for each in listing["skills"]
    ]
    advice = "To use one, write $NAME in a message." if rows else "There are no skills. Put one in .agents/skills."
    return [
        *fitted_columns([(name, one_line(text, 160)) for name, text in rows]),
        *(warning(f"{from_home(each['path'])} is left out. {each['message']}") for each in listing["errors"][:10]),
        note(advice),
    ]


async def _hooks(chat: Chat, _: str) -> Block:
    listing = (await chat.server.request("hooks/list", {"cwds": [chat.thread.transcript.cwd]}))["data"][0]
    block: Block = []
    for hook in listing["hooks"]:
        state = _TRUST.get(hook["trustStatus"], hook["trustStatus"]) if hook["enabled"] else "turned off"
        when = hook["eventName"] + (f" for {hook['matcher']}" if hook["matcher"] else "")
        block += [marked("", f"{when} · {state}", style="cyan"), marked("  $ ", hook["command"].replace("\r", "\\r"))]
        block.append(note(f"  {from_home(hook['sourcePath'])}"))
    faults = [*listing["warnings"], *(f"{from_home(each['path'])}: {each['message']}" for each in listing["errors"])]
    return [*(block or [note("This thread has no hooks.")]), *map(warning, faults)]


COMMANDS = [
    Command("mcp", "[NAME]", "list the MCP servers, or one's tools", _mcp),
    Command("skills", "[NAME [TASK]]", "list the skills, or use one", _skills, sends=True),
    Command("hooks", "", "list the hooks, with their trust", _hooks),
]
