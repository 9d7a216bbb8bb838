"""The servers, and the calls that two clients make to each.

`shows` and `fails` say what a step gives, so that a server which is broken in both runs does not pass.
"""

import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from harness import until
from interop.differential.packages import npx, uvx

CHROMIUM = shutil.which(os.environ.get("CHROMIUM", "chromium"))
PAGE = "11111111-1111-1111-1111-111111111111"
TOGETHER, APART = ("one", "one"), ("one", "two")
CASES = {}


@dataclass
class Case:
    steps: Callable
    line: list[str]
    env: dict[str, str]
    folders: tuple[str, str]
    threads: bool
    files: dict[str, str]
    varies: tuple[str, ...]

    def server(self, **names):
        env = {"DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true", **self.env}
        return [word.format(**names) for word in self.line], {name: text.format(**names) for name, text in env.items()}


def case(*line, env=None, folders=TOGETHER, threads=False, files=None, varies=()):
    """Adds a case. `{work}` and `{url}` are filled into `line` and `env`.

    folders: where the two clients work.
    threads: it is also played by two threads.
    files: what the workspace holds at the start, by path.
    varies: patterns for what differs between any two runs, such as ids and times.
    """

    def add(steps):
        CASES[steps.__name__] = Case(steps, list(line), env or {}, folders, threads, files or {}, varies)

    return add


SESSION = r"session id is `(\w+)`"


@case(
    *uvx("serena-agent", "serena"),
    "start-mcp-server",
    "--enable-web-dashboard=false",
    env={"SERENA_USAGE_REPORTING": "false"},
    varies=[SESSION],
)
def serena(a, b, desk):
    a, b = (partial(client, session=re.search(SESSION, client("initial_instructions"))[1]) for client in (a, b))
    a("activate_project", project=f"{desk.work}/one", shows="one")
    b("activate_project", project=f"{desk.work}/two", shows="two")
    a("serena_repl", code="s.fs.create_text_file('new.txt', 'from A')")
    desk.file("one/new.txt", shows="from A")
    desk.file("two/new.txt", shows="no file")
    desk.idle(stops=False)
    a("serena_repl", code="s.fs.read_file('note.txt')", shows="the note in one")
    b("serena_repl", code="s.fs.read_file('note.txt')", shows="the note in two")


DUCKDB = [*uvx("mcp-server-motherduck"), "--db-path", ":memory:", "--read-write"]
FASTMCP = {"FASTMCP_CHECK_FOR_UPDATES": "off"}


@case(*DUCKDB, env=FASTMCP, threads=True)
def motherduck_keeps_tables_apart(a, b, desk):
    a("execute_query", sql="create table t as select 'from A' as x")
    b("execute_query", sql="select * from t", fails=True, shows="does not exist")
    b("execute_query", sql="create or replace table t as select 'from B' as x")
    a("execute_query", sql="select * from t", shows="from A")


@case(*DUCKDB, env=FASTMCP)
def motherduck_keeps_tables_while_idle(a, b, desk):
    a("execute_query", sql="create table t as select 'from A' as x")
    b("execute_query", sql="select 6 * 7", shows="42")
    desk.idle(stops=False)
    a("execute_query", sql="select * from t", shows="from A")


@case(*npx("repomix"), "--mcp", varies=[r"\b[0-9a-f]{16}\b", r"mcp-outputs/\w+"])
def repomix(a, b, desk):
    packed = re.search(r"\b[0-9a-f]{16}\b", a("pack_codebase", directory=f"{desk.work}/one", shows="note.txt"))[0]
    desk.idle(stops=False)
    a("grep_repomix_output", outputId=packed, pattern="the note", shows="the note in one")
    b("grep_repomix_output", outputId=packed, pattern="the note", fails=True, shows="not found")


@case(
    *npx("chrome-devtools-mcp"),
    "--headless",
    f"--executablePath={CHROMIUM}",
    "--chromeArg=--no-sandbox",  # in the namespace, every user is root
    "--no-usage-statistics",
    "--no-performance-crux",
    env={"CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS": "1"},
)
def chrome_devtools(a, b, desk):
    a("list_pages", shows="about:blank")
    b("list_pages", fails=True, shows="already running")
    a("new_page", url=f"{desk.url}/page/a", shows="/page/a")
    desk.idle(stops=False)
    a("list_pages", shows="/page/a")


@case(
    *npx("@wonderwhy-er/desktop-commander"),
    "--no-onboarding",
    env={"DESKTOP_COMMANDER_DISABLE_TELEMETRY": "1", "DC_FLAG_URL": "{url}/flags"},
    varies=[r"search_\d+_\d+", r"Runtime: \d+m?s"],
)
def desktop_commander(a, b, desk):
    b("list_directory", path=f"{desk.work}/one", shows="note.txt")
    started = a.aside("start_search", path=f"{desk.work}/one", pattern="the note", searchType="content")
    search = re.search(r"search_\d+_\d+", started)[0]
    until(lambda: "COMPLETED" in a.aside("get_more_search_results", sessionId=search))
    a("list_searches", shows=search)
    b("list_searches", shows="No active searches")
    a("write_file", path=f"{desk.work}/one/new.txt", content="from A")
    desk.idle(stops=False)
    a("get_more_search_results", sessionId=search, shows="note.txt")


@case(
    *npx("@playwright/mcp"),
    *("--headless", "--isolated", "--no-sandbox", f"--executable-path={CHROMIUM}"),
    varies=[r"\d{4}-\d\d-\d\dT[\d-]+Z"],
)
def playwright(a, b, desk):
    b("browser_snapshot", shows="about:blank")
    a("browser_navigate", url=f"{desk.url}/page/a", shows="/page/a")
    b("browser_snapshot", shows="about:blank")
    desk.idle(stops=False)
    a("browser_snapshot", shows="Page a")


@case(*npx("@upstash/context7-mcp"), env={"CONTEXT7_API_URL": "{url}/context7"}, folders=APART, threads=True)
def context7(a, b, desk):
    a("resolve-library-id", libraryName="react", query="hooks", shows="/mock/react")
    b("resolve-library-id", libraryName="vue", query="refs", shows="/mock/vue")
    desk.expect_processes(1)
    desk.idle(stops=True)
    a("query-docs", libraryId="/mock/react", query="hooks", shows="The docs of /mock/react")


@case(*npx("@modelcontextprotocol/server-filesystem"), "{work}", folders=APART, threads=True)
def filesystem(a, b, desk):
    a("write_file", path="new.txt", content="from A")
    desk.file("new.txt", shows="from A")
    b("read_text_file", path="note.txt", fails=True, shows="ENOENT")
    desk.expect_processes(1)
    desk.idle(stops=True)
    b("read_text_file", path=f"{desk.work}/new.txt", shows="from A")


@case(*npx("@modelcontextprotocol/server-filesystem"), ".", folders=APART)
def filesystem_in_each_workspace(a, b, desk):
    a("read_text_file", path="note.txt", shows="the note in one")
    b("read_text_file", path="note.txt", shows="the note in two")
    desk.idle(stops=True)
    b("read_text_file", path=f"{desk.work}/one/note.txt", fails=True, shows="Access denied")


@case(*npx("@modelcontextprotocol/server-sequential-thinking"), folders=APART, threads=True)
def sequential_thinking(a, b, desk):
    def think(client, number):
        thought = {"thought": "Hm.", "thoughtNumber": number, "totalThoughts": 3, "nextThoughtNeeded": True}
        client("sequentialthinking", **thought, shows=f'"thoughtHistoryLength": {number}')

    think(a, 1)
    think(b, 1)
    think(a, 2)
    desk.idle(stops=False)
    think(b, 2)
    think(a, 3)


@case(*npx("@notionhq/notion-mcp-server"), env={"NOTION_TOKEN": "dummy", "BASE_URL": "{url}"}, folders=APART)
def notion(a, b, desk):
    a("API-post-search", query="plans", shows="plans")
    b("API-create-a-comment", parent={"page_id": PAGE}, rich_text=[{"text": {"content": "from B"}}], shows="comment")
    desk.expect_processes(1)
    desk.idle(stops=True)
    a("API-retrieve-a-comment", block_id=PAGE, shows="from B")


@case(
    *npx("@hubspot/mcp-server"),
    env={"BASE_URL_OVERRIDE": "{url}"},
    folders=APART,
    files={f"{name}/.env": f"PRIVATE_APP_ACCESS_TOKEN={name}" for name in APART},
)
def hubspot_with_a_token_in_each_workspace(a, b, desk):
    a("hubspot-list-objects", objectType="contacts", shows="for Bearer one")
    b("hubspot-list-objects", objectType="contacts", shows="for Bearer two")
    desk.idle(stops=True)
    a("hubspot-list-objects", objectType="contacts", shows="for Bearer one")


@case(*uvx("mcp-server-git"), folders=APART, threads=True)
def git(a, b, desk):
    a("git_create_branch", repo_path=".", branch_name="from-a", shows="from-a")
    b("git_branch", repo_path=".", branch_type="local", shows='"* main"')
    desk.idle(stops=True)
    a("git_branch", repo_path=".", branch_type="local", shows="from-a")
    b("git_checkout", repo_path=".", branch_name="from-a", fails=True, shows="from-a")


@case(*npx("@modelcontextprotocol/server-memory"), env={"MEMORY_FILE_PATH": "{work}/graph.jsonl"}, folders=APART)
def memory(a, b, desk):
    a("create_entities", entities=[{"name": "Ada", "entityType": "person", "observations": []}], shows="Ada")
    b("add_observations", observations=[{"entityName": "Ada", "contents": ["from B"]}], shows="from B")
    desk.expect_processes(1)
    desk.idle(stops=True)
    a("read_graph", shows="from B")


@case(*uvx("mcp-server-fetch"), "--allow-private-ips", folders=APART)
def fetch(a, b, desk):
    a("fetch", url=f"{desk.url}/text/a", shows="Text a")
    b("fetch", url=f"{desk.url}/missing", fails=True, shows="404")
    desk.expect_processes(1)
    desk.idle(stops=True)
    b("fetch", url=f"{desk.url}/text/b", shows="Text b")


@case(*uvx("mcp-server-time"), folders=APART, varies=[r"\d{4}-\d\d-\d\d", r"[A-Z][a-z]+day"])
def time(a, b, desk):
    a("convert_time", source_timezone="UTC", time="01:00", target_timezone="Asia/Tokyo", shows="10:00")
    b("get_current_time", timezone="Nowhere", fails=True, shows="Nowhere")
    desk.expect_processes(1)
    desk.idle(stops=True)
    b("convert_time", source_timezone="Asia/Tokyo", time="12:00", target_timezone="UTC", shows="03:00")


@case(*uvx("mcp-server-sqlite"), "--db-path", "data.db", threads=True)
def sqlite(a, b, desk):
    b.read("memo://insights", shows="No business insights")
    a("create_table", query="create table t (x)", shows="created")
    a("append_insight", insight="from A")
    b("list_tables", shows="'t'")
    desk.idle(stops=False)
    a.read("memo://insights", shows="from A")
    b.read("memo://insights", shows="No business insights")


@case(*npx("firecrawl-mcp"), env={"FIRECRAWL_API_KEY": "dummy", "FIRECRAWL_API_URL": "{url}"}, folders=APART)
def firecrawl(a, b, desk):
    a("firecrawl_scrape", url=f"{desk.url}/page/a", shows="Scraped")
    b("firecrawl_parse", filePath="note.txt", shows="Parsed the note in two")
    desk.idle(stops=True)
    a("firecrawl_parse", filePath="note.txt", shows="Parsed the note in one")


@case(*npx("@modelcontextprotocol/server-everything"))
def everything(a, b, desk):
    uri = "demo://resource/session/a.gz"
    b("echo", message="from B", shows="from B")
    a("gzip-file-as-resource", name="a.gz", data="data:text/plain,from%20A", shows=uri)
    desk.idle(stops=False)
    a.read(uri, shows="blob")
    b.read(uri, fails=True, shows="not found")
