"""The manual keeps up with the code."""

import re
from pathlib import Path

import pytest
from method_table import documented_methods

from moorage.config import keys
from moorage.config.load import Config
from moorage.config.providers import PROVIDER_KEYS
from moorage.domain.settings import ClientContext
from moorage.domain.variables import MIRROR_VARIABLES, STANDARD_VARIABLES
from moorage.fronts.appserver.experimental import EXPERIMENTAL_METHODS
from moorage.fronts.appserver.methods.table import METHODS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


def test_every_key_variable_and_method_is_documented():
    names = {*keys.TOP.ours, *keys.SERVER.ours, *PROVIDER_KEYS.ours, *keys.WORKSPACE_WRITE.ours}
    words = set(re.findall(r"[\w/]+", MANUAL))
    assert {*names, *STANDARD_VARIABLES, *MIRROR_VARIABLES, *METHODS} - words == set()


@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", MANUAL, re.S))
def test_example_configurations_load_without_a_warning(tmp_path, example):
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex" / "config.toml").write_text('mcp_servers.browser.command = "browser"')
    (tmp_path / "config.toml").write_text(example)
    config = Config(tmp_path, ClientContext(cwd="/", env={"HOME": str(tmp_path)}))
    assert config.warnings == [] and config.provider(config.defaults.provider).base_url


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def links(page):
    """Gives the file and the anchor of each link that stays in the repository."""
    found = re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    """Gives the anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = [(to, anchor) for to, anchor in links(page) if not to.exists() or (anchor and anchor not in anchors(to))]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    assert {page.resolve() for page in index.parent.rglob("*.md") if page != index} <= {to for to, _ in links(index)}


def test_pages_that_the_code_names_exist():
    files = [ROOT / "Makefile", *(ROOT / "src").rglob("*.py"), *(ROOT / "benchmarks").glob("*.py")]
    named = {path for file in files for path in re.findall(r"\bdocs/[\w/-]+\.(?:md|svg)", file.read_text())}
    assert named and [path for path in named if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/internals/architecture.md"])
def test_the_files_that_the_guides_to_the_code_name_exist(page):
    named = set(re.findall(r"`(\w+/[a-z_/-]+\.(?:py|md))`", (ROOT / page).read_text())) - {"render/items.py"}
    assert (
        named
        and [path for path in named if not any((top / path).exists() for top in (ROOT, ROOT / "src/moorage"))] == []
    )


def test_the_table_of_methods_says_supported_of_exactly_those_that_are_served():
    statuses = documented_methods()
    assert set(statuses.values()) == {"supported", "not supported", "needs an OpenAI account"}
    supported = {method for method, status in statuses.items() if status == "supported"}
    not_stable = ("thread/rollback", "moorage/", "thread/queue/", "thread/backgroundTerminals/", *EXPERIMENTAL_METHODS)
    assert supported == {method for method in METHODS if not method.startswith(not_stable)}
