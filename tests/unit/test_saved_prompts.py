"""Finding and expanding the Markdown files that a user runs as slash commands."""

import pytest

from moorage.config.prompts.expansion import expand
from moorage.config.prompts.finding import find_prompts
from moorage.domain.errors import InvalidInputError
from moorage.files.guarded import anything

OWN, CODEX, PROJECT = "moorage/commands", "codex/prompts", "repo/.claude/commands"


def found(root, files, taken=()):
    (root / "repo/.git").mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    homes = [root / "moorage", root / "codex"]
    prompts, faults = find_prompts(homes, str(root / "repo"), {"HOME": str(root)}, anything, taken)
    return {each.name: each for each in prompts}, faults


def test_every_prompt_gets_a_name_and_a_bad_file_is_reported(tmp_path):
    (tmp_path / PROJECT).mkdir(parents=True)
    (tmp_path / PROJECT / "leak.md").symlink_to(tmp_path / "secret")
    (tmp_path / PROJECT / "loop").symlink_to(".")
    files = {
        "secret": "hidden",
        f"{OWN}/fix.md": "\r\n---\r\ndescription: Mend it\r\n---\r\nOne\r\n\ttwo\r\n".encode("utf-16"),
        ".claude/commands/git/Make PR.md": "# Open a request\nNow.",
        f"{CODEX}/fix.md": "Codex's",
        f"{PROJECT}/fix.md": "The project's",
        f"{PROJECT}/review.md": "Look",
        f"{PROJECT}/init.md": "Not the built-in one",
        f"{PROJECT}/open.md": "---\ndisallowed-tools: Bash\nGo",
    }
    prompts, faults = found(tmp_path, files, taken=["review"])
    assert set(prompts) == {
        "init",
        "fix",
        "git:make-pr",
        "prompts:fix",
        *(f"project:{n}" for n in ("fix", "review", "init")),
    }
    assert (prompts["fix"].description, prompts["fix"].body) == ("Mend it", "One\n\ttwo")
    assert prompts["git:make-pr"].description == "Open a request"
    assert [(path.rpartition("/")[2], why.partition(".")[0]) for path, why in faults] == [
        ("leak.md", "It is a link that leads out of the project"),
        ("open.md", "Its front matter has no end"),
    ]


@pytest.mark.parametrize(
    ("folder", "text", "typed", "expected"),
    [
        (OWN, "Fix $ARGUMENTS.", "it's $1 !`id`", "Fix it's $1 !`id`."),
        (OWN, "$0 to $ARGUMENTS[1]", '"a b" c', "a b to c"),
        (OWN, "$1 to $2", "a b", "a to b"),
        (OWN, "$1 only", "a b", "a only\n\nARGUMENTS: a b"),
        (OWN, r"$HOME, $3, \$1, $1.50", "", "$HOME, $3, $1, $1.50"),
        (OWN, "---\narguments: [issue, branch]\n---\n$issue on $branch", "7 main", "7 on main"),
        (OWN, "Go.", "fast", "Go.\n\nARGUMENTS: fast"),
        (CODEX, "$1, $2, $$1", "a", "a, , $1"),
        (CODEX, "$FILE: $GOAL", 'FILE=a.py GOAL="less code"', "a.py: less code"),
        (PROJECT, "State: !`git log $1`", "main", "State: (run `git log main` to see this)"),
    ],
)
def test_arguments_fill_their_places_and_none_is_dropped(tmp_path, folder, text, typed, expected):
    prompt = [*found(tmp_path, {f"{folder}/p.md": text})[0].values()][-1]
    assert expand(prompt, typed).text == expected


@pytest.mark.parametrize(
    ("folder", "text", "words"),
    [
        (PROJECT, "---\ndisallowed-tools:\n  - Bash\n---\nGo", "cannot enforce its `disallowed-tools`"),
        (OWN, "---\ndisallowedTools: Edit\n---\nGo", "cannot enforce"),
        (OWN, "---\nhooks:\n  PreToolUse:\n    - matcher: Bash\n---\nGo", "cannot enforce its `hooks`"),
        (OWN, "---\nuser-invocable: false\n---\nGo", "user-invocable"),
        (CODEX, "Read $FILE", "needs FILE="),
    ],
)
def test_a_prompt_that_cannot_be_run_as_written_is_refused(tmp_path, folder, text, words):
    prompt = [*found(tmp_path, {f"{folder}/p.md": text})[0].values()][-1]
    with pytest.raises(InvalidInputError, match=words):
        expand(prompt, "")


def test_a_prompt_warns_of_its_model_only_if_another_one_answers(tmp_path):
    wanted = {"inherit": False, "Sonnet": False, "claude-sonnet-4-5": False, "haiku": True, "claude": True}
    prompts, _ = found(tmp_path, {f"{OWN}/{name}.md": f"---\nmodel: {name}\n---\nGo" for name in wanted})
    for name, warns in wanted.items():
        assert bool(expand(prompts[name.lower()], "", "anthropic/claude-sonnet-4-5").warnings) == warns, name
