"""What `--help` says of each command beyond its summary: a few sentences, and examples."""

from moorage.cli.args.summaries import GROUPS

_DETAILS = {
    "chat": "The agent works in this directory, in a sandbox, and asks before it leaves it. /help lists what you can "
    "type. The thread outlives the terminal, and `moorage attach` returns to it.",
    "exec": "Tool calls, warnings and errors go to stderr. Piped text is added to the prompt. The exit code is 0 if "
    "the turn completed, and 1 if it failed. The flags are those of `codex exec`.",
    "web": "It prints a link that works once, within five minutes, in a browser on this machine.",
    "attach": "You see its history, and can answer what it is waiting for.",
    "threads": "A thread is one conversation with the agent. Those of every client are here.",
    "threads delete": "It asks first. To put a thread away and keep it, archive it.",
    "mcp": "All threads share one pool of servers, and each starts when it is first needed.",
    "mcp add": "A server is a command that speaks MCP on stdio, or a URL. The file keeps its comments and layout.",
    "mcp import": "The other agents' files are only read. What an agent forbids stays forbidden in the copy. "
    "`moorage adopt` makes those agents use the pool.",
    "mcp list": "It starts nothing. `moorage ps` shows which are running.",
    "mcp tools": "Its resources and prompts are shown too. The server is started if need be.",
    "mcp call": "Each KEY=VALUE gets the type that the tool's schema gives it. No approval is asked for. The exit code "
    "is 1 if the tool reports an error.",
    "mcp login": "It opens a browser, and stores the tokens in the keyring or in a private file.",
    "ps": "For each MCP server: its process, its memory, who holds it, and whether it is shared. It starts nothing.",
    "adopt": "It rewrites the MCP configuration of Claude Code, Codex, Cursor and others, so that their windows share "
    "servers. It shows a diff, asks, and keeps a backup.",
    "trust": "MCP servers run outside the sandbox. So until you accept a workspace, the servers that it lists do not "
    "start, and it supplies no code to your own.",
    "acp": "Set `moorage acp` as the agent's command in Zed, JetBrains or Neovim.",
    "app-server": "A program that runs `codex app-server` can run this in its place.",
    "mcp-server": "It speaks MCP on stdio, so that another agent can hand work to this one.",
    "hub": "It is itself an MCP server on stdio: give it to the other agent as a server's command, or let "
    "`moorage adopt` do that.",
    "login": "It is for clients that start without your shell's environment, such as editors. The key is asked for, or "
    "read from stdin. For an MCP server, use `moorage mcp login`.",
    "doctor": "It says how to fix what it finds, and exits with 1 if a check failed. It sends the model one small "
    "request, which may be billed.",
    "rules": "A rule lets the agent run a command or call a tool without asking.",
    "daemon": """You rarely need this: the first client starts the daemon, and it exits when it has been idle.

  start   start it if need be, and keep it up when idle
  stop    interrupt its turns, and end it and its servers
  status  exit with 0 if it is running, else with 3
  run     run it in the foreground, for a service manager or remote clients
  drain   on Postgres: hand each thread to another node when its turn ends""",
    "nodes": "It reads the database that `store` names in config.toml, and starts no daemon. A node is up, draining, "
    "or lost once its lease has run out.",
    "store": "The store holds the threads. It is threads.db in moorage's home, unless config.toml names a database.",
    "store copy": "Stop the source's daemons first. The source is only read, and the copy can be interrupted and run "
    "again. The word `configured` stands for the store in config.toml: that, or ~/.pgpass, keeps a password off the "
    "command line. The exit code is 1 if a thread could not be copied.",
    "completion": "It completes commands, flags, paths, servers, profiles and threads, and never starts the daemon.",
}
EXAMPLES = {
    "": ('moorage exec "Fix the failing test"', "moorage mcp add time -- uvx mcp-server-time", "moorage help mcp add"),
    "chat": ('moorage chat "Explain this repository"', "moorage chat -s read-only -C ~/src/app"),
    "exec": (
        'moorage exec "Fix the failing test"',
        'git diff | moorage exec --json "Summarise this"',
        'moorage exec resume --last "Now commit it"',
        "moorage exec review --base main",
    ),
    "attach": ("moorage attach", "moorage attach 3f9c2a71"),
    "threads": ("moorage threads --here", "moorage threads search flaky test", "moorage threads show 3f9c2a71"),
    "threads search": ("moorage threads search --here flaky test",),
    "threads export": ("moorage threads export 3f9c2a71 -o thread.md",),
    "mcp": ("moorage mcp add time -- uvx mcp-server-time", "moorage mcp tools time"),
    "mcp add": (
        "moorage mcp add time -- uvx mcp-server-time",
        "moorage mcp add tickets -e TICKETS_TOKEN -- tickets-mcp --read-only",
        "moorage mcp add docs --url https://docs.example.com/mcp",
    ),
    "mcp import": ("moorage mcp import --dry-run", "moorage mcp import claude-code cursor"),
    "mcp call": (
        "moorage mcp call git git_log repo_path=. max_count=3",
        """moorage mcp call git git_log '{"repo_path": "."}'""",
        "moorage mcp call docs --resource docs://index",
    ),
    "mcp logs": ("moorage mcp logs git -f -n 20",),
    "mcp login": ("moorage mcp login docs", "moorage mcp login docs --no-browser --scopes read,write"),
    "adopt": ("moorage adopt --dry-run", "moorage adopt claude-code cursor", "moorage adopt --undo"),
    "app-server": ("moorage app-server -c model=gpt-5.5", "moorage app-server --listen ws://127.0.0.1:4500"),
    "mcp-server": ("claude mcp add moorage -- moorage mcp-server",),
    "hub": ("moorage hub", "moorage hub git", "moorage hub --name time -- uvx mcp-server-time", "moorage hub --url"),
    "login": ("moorage login anthropic", "printenv OPENAI_API_KEY | moorage login openai"),
    "rules": ("moorage rules list", 'moorage rules remove "git push"'),
    "store": ("moorage store copy ~/.moorage/threads.db postgresql://moorage@db.example.com/moorage",),
    "store copy": (
        "moorage store copy ~/.moorage/threads.db postgresql://moorage@db.example.com/moorage",
        "moorage store copy ~/.moorage/threads.db configured",
        "moorage store copy configured backup/threads.db",
    ),
    "completion": (
        'eval "$(moorage completion bash)"  # in ~/.bashrc',
        'eval "$(moorage completion zsh)"   # in ~/.zshrc, after compinit',
        "moorage completion fish | source   # in ~/.config/fish/config.fish",
    ),
    "help": ("moorage help exec", "moorage help mcp add"),
}
_HOME = "moorage's home is $MOORAGE_HOME, else ~/.moorage. The settings are in config.toml there."


def describe(prog: str, summary: str) -> tuple[str, str]:
    """What stands before the arguments, and after them."""
    topic = prog.partition(" ")[2]
    before = [f"{summary[:1].upper()}{summary[1:]}.", _DETAILS.get(topic)]
    after = ["\n  ".join(["examples:", *EXAMPLES[topic]])] if topic in EXAMPLES else []
    if not topic:
        for title, commands in GROUPS.items():
            before.append("\n".join([f"{title}:", *(f"  {name:<12}{text}" for name, text in commands.items())]))
        after.append(_HOME)
    return "\n\n".join(filter(None, before)), "\n\n".join(after)
