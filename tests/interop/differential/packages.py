"""The pinned packages of the differential suite. Run as a script, with a network, this fills their caches."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

INTEROP = (Path(__file__).parents[3] / ".interop").resolve()
NPM_CACHE, UV_CACHE, OFFLINE_HOME = (INTEROP / "differential" / name for name in ("npm", "uv", "home"))
# uv keeps an environment for each interpreter, so it has to find the same one in any home.
PATH = f"{INTEROP}/conda/bin:{INTEROP}/uv/bin:{sys.base_prefix}/bin:{os.environ['PATH']}"

NPM = {
    "@hubspot/mcp-server": "0.4.0",
    "@modelcontextprotocol/server-everything": "2026.8.31",
    "@modelcontextprotocol/server-filesystem": "2026.8.31",
    "@modelcontextprotocol/server-memory": "2026.8.31",
    "@modelcontextprotocol/server-sequential-thinking": "2026.8.31",
    "@notionhq/notion-mcp-server": "2.5.2",
    "@playwright/mcp": "0.0.86",
    "@upstash/context7-mcp": "4.7.1",
    "@wonderwhy-er/desktop-commander": "0.3.5",
    "chrome-devtools-mcp": "1.13.0",
    "firecrawl-mcp": "3.26.0",
    "repomix": "1.19.0",
}
PYPI = {
    "mcp-server-fetch": "2026.10.24",
    "mcp-server-git": "2026.10.19",
    "mcp-server-motherduck": "1.1.0",
    "mcp-server-sqlite": "2025.4.25",
    "mcp-server-time": "2026.10.19",
    "serena-agent": "2.1.0",
}
BESIDE = {"mcp-server-sqlite": ["--with", "mcp<2"]}  # it crashes on the newer SDK, which it does not rule out


def npx(package):
    return ["npx", "-y", f"{package}@{NPM[package]}"]


def uvx(package, program=None):
    pinned = f"{package}=={PYPI[package]}"
    return ["uvx", *BESIDE.get(package, []), *(["--from", pinned, program] if program else [pinned])]


def install():
    """Fills the caches, and writes the files of a home in which npx and uvx use nothing else."""
    env = os.environ | {"PATH": PATH, "npm_config_cache": str(NPM_CACHE), "UV_CACHE_DIR": str(UV_CACHE)}
    env |= {"UV_COMPILE_BYTECODE": "1", "UV_PYTHON_PREFERENCE": "only-system"}
    # Install scripts download browsers and report the install.
    npm = ["npm", "exec", "--yes", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
    lines = [[*npm, f"--package={package}@{version}", "--", "node", "-e", ""] for package, version in NPM.items()]
    lines += [[*uvx(package, "python"), "-c", ""] for package in PYPI]
    with TemporaryDirectory() as empty:  # npm would not cache a package that a folder above has installed
        for line in lines:
            subprocess.run(line, env=env, cwd=empty, check=True)
        registry = subprocess.check_output(["npm", "config", "get", "registry"], env=env, cwd=empty, text=True)
    (OFFLINE_HOME / ".config/uv").mkdir(parents=True, exist_ok=True)
    (OFFLINE_HOME / ".config/uv/uv.toml").write_text(f'cache-dir = "{UV_CACHE}"\noffline = true\n')
    (OFFLINE_HOME / ".npmrc").write_text(f"cache={NPM_CACHE}\noffline=true\nupdate-notifier=false\nregistry={registry}")


if __name__ == "__main__":
    install()
