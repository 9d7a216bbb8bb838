"""SKILL.md files as people write them, and what the model is told of them."""

import json

import pytest

from moorage.config.load import Config
from moorage.config.skills import skills
from moorage.domain.settings import ClientContext
from moorage.files.guarded import anything

MEANING = "Fixes café's bugs: see issue #12"
CLEAN = f"---\nname: fix\ndescription: {MEANING}\n---\nname: not this\n"


def put(folder, data=CLEAN):
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_bytes(data.encode() if isinstance(data, str) else data)


def find(root, cwd=None, may_read=anything):
    client = ClientContext(cwd=str(cwd or root), env={"HOME": str(root)})
    return skills.find_skills(Config(root / "home", client), client.cwd, client.env, may_read)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        *(CLEAN.replace("\n", "\r\n").encode(each) for each in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        "\n\n" + CLEAN.replace("---", "--- ").replace(": ", ":\u00a0"),
        f"---\n  Name : fix # short\n  Description:\t{MEANING}\n...",
        f"---\n# about\n'name': 'fix'\ndescription: {json.dumps(MEANING)} # why\n---",
        "---\ndescription: 'Fixes café''s bugs:\n  see issue #12'\n---",
        f"---\nname: \u201cfix\u201d\ndescription: \u201c{MEANING}\u201d\n---",
        "---\ndescription: >-\n  Fixes café's\n\n  bugs: see issue #12\nname: fix\n---",
        "---\ndescription:\n  Fixes café's\n  bugs: see issue #12\nmetadata:\n  name: other\n  rule: |\n    ---\n---",
        "---\ndescription: Fixes\ncafé's bugs: see issue #12\ntools:\n- one\n---",
    ],
)
def test_front_matter_means_the_same_however_it_is_saved_or_typed(tmp_path, data):
    put(tmp_path / ".agents/skills/fix", data)
    found, faults = find(tmp_path)
    assert ([(each.name, each.description, each.scope) for each in found], faults) == ([("fix", MEANING, "user")], [])


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        ("# Title", "does not begin with front matter"),
        ("", "does not begin with front matter"),
        ("---\ndescription: x\n" + "y" * 1_000_000 + "\n---", "has no end"),
        ("---\nname: x\ndescription: ''\n---", "no description"),
        (f"---\nname: {'x' * 65}\ndescription: x\n---", "limit of 64"),
    ],
    ids=range(5),
)
def test_a_bad_skill_is_reported_alone(tmp_path, data, complaint):
    put(tmp_path / "home/skills/bad", data)
    put(tmp_path / "home/skills/good")
    found, [fault] = find(tmp_path)
    assert [each.name for each in found] == ["fix"]
    assert fault.path.endswith("bad/SKILL.md") and complaint in fault.message


def test_skills_come_from_every_root_once_and_can_be_turned_off(tmp_path):
    places = {
        "a": "repo/.agents/skills/group",
        "b": "repo/sub/.codex/skills",
        "c": "plugin/skills",
        "d": ".codex/skills",
        "e": "extra",
        "f": "home/skills",
        "bundled": ".codex/skills/.system",
        "elsewhere": "repo/other/.agents/skills",
    }
    for name, place in places.items():
        put(tmp_path / place / name, f"---\ndescription: x\ndisable-model-invocation: {name == 'f'}\n---")
    (tmp_path / "repo/.git").mkdir()
    (tmp_path / "repo/.git/HEAD").touch()
    (tmp_path / "extra/loop").symlink_to(tmp_path / "extra")
    (tmp_path / "extra/again").symlink_to(tmp_path / ".codex/skills/d")
    (tmp_path / "plugin/.codex-plugin").mkdir()
    (tmp_path / "plugin/.codex-plugin/plugin.json").write_text("{}")
    (tmp_path / ".codex/config.toml").write_text(
        "skills.config = [{name = 'a', enabled = false}, {name = 'b', enabled = false}]"
    )
    (tmp_path / "home/config.toml").write_text(
        "plugins.p.path = '~/plugin'\nskills.extra_roots = ['~/extra']\n"
        "skills.config = [{name = 'b', enabled = true}, {path = '~/extra/e/SKILL.md', enabled = false}]"
    )
    found, faults = find(tmp_path, tmp_path / "repo/sub")
    assert ([(each.name, each.scope == "repo") for each in found], faults) == (
        [(name, name < "c") for name in "abcdef"],
        [],
    )
    assert [line[2] for line in skills.briefing(found)[0].split("\n")[1:]] == ["b", "c", "d"]


def test_the_models_list_is_bounded_and_absent_without_skills():
    many = [skills.Skill(f"s{n}", "word " * 200, None, f"/s{n}/SKILL.md", "user", True, True) for n in range(300)]
    assert skills.briefing([]) == []
    assert "/s49/SKILL.md" in skills.briefing(many[:50])[0]
    [text] = skills.briefing(many)
    assert len(text) < skills.BRIEFING_CHARACTERS + 500 and text.endswith("left out for lack of room.")
