"""How each real agent is set up, given a server, and run against a model on loopback.

Each takes its prompt on stdin. All have dummy keys, with their update checks and telemetry off.
"""

import json
from pathlib import Path

INTEROP = Path(__file__).parents[3] / ".interop"
PATH = [INTEROP / "agents" / "node_modules" / ".bin", INTEROP / "conda" / "bin", INTEROP / "uv" / "bin"]


def _write(path, settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(settings, indent=2))


def _variables(env):
    return [f"--env={name}={value}" for name, value in env.items()]


class ClaudeCode:
    name, servers_key, tool_name = "claude-code", "mcpServers", "mcp__{}__{}"

    def __init__(self, home, model):
        self.model, self.file = model, home / ".claude.json"
        self.env = {
            "ANTHROPIC_BASE_URL": model.url.removesuffix("/v1"),
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
            "MCP_TIMEOUT": "120000",
        }

    def adding(self, server, line, env):
        return ["claude", "mcp", "add", server, "--scope=user", *_variables(env), "--", *line]

    def running(self, servers):
        return ["claude", "--print", "--allowedTools", *(f"mcp__{server}" for server in servers)]

    def results(self, request):
        blocks = [block for each in request["messages"] for block in each["content"] if isinstance(block, dict)]
        return [json.dumps(block["content"]) for block in blocks if block["type"] == "tool_result"]


class GeminiCli:
    name, servers_key, tool_name = "gemini", "mcpServers", "mcp_{}_{}"

    def __init__(self, home, model):
        self.model, self.file = model, home / ".gemini" / "settings.json"
        self.env = {
            "GOOGLE_GEMINI_BASE_URL": model.url,
            "GEMINI_API_KEY": "dummy",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
        settings = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
        }
        _write(self.file, settings)

    def adding(self, server, line, env):
        return ["gemini", "mcp", "add", "--scope=user", "--trust", *_variables(env), server, line[0], "--", *line[1:]]

    def running(self, servers):
        return ["gemini", "--model", "scripted"]

    def results(self, request):
        parts = [part for each in request["contents"] for part in each["parts"]]
        return [json.dumps(part["functionResponse"]["response"]) for part in parts if "functionResponse" in part]


class OpenCode:
    name, servers_key, tool_name = "opencode", "mcp", "{}_{}"

    def __init__(self, home, model):
        self.model, self.file = model, home / ".config" / "opencode" / "opencode.json"
        unwanted = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        self.env = {f"OPENCODE_DISABLE_{each}": "1" for each in unwanted}
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": model.url, "apiKey": "dummy"},
            "models": {"scripted": {}},
        }
        _write(self.file, {"share": "disabled", "model": "loopback/scripted", "provider": {"loopback": provider}})

    def adding(self, server, line, env):
        return ["opencode", "mcp", "add", server, *_variables(env), "--", *line]

    def running(self, servers):
        return ["opencode", "run", "--title", "test"]

    def results(self, request):
        return [json.dumps(each["content"]) for each in request["messages"] if each["role"] == "tool"]
