"""The images that a chat's message names, and the flags with which a chat starts."""

import pytest

from moorage.cli.args.grammar import parse
from moorage.cli.chat.sending.images import images_in


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("compare a.png, (@a.png) and gone.png.", ["a.png"]),
        ("{}/it's a.png what is this?", ["it's a.png"]),
        (r"see {}/it\'s\ a.png", ["it's a.png"]),
        (r"'{}/it'\''s a.png' and a.png", ["it's a.png", "a.png"]),
        ('@"it\'s a.png"', ["it's a.png"]),
        ("file://{}/it%27s%20a.png", ["it's a.png"]),
        ("delete `a.png` and a.png.bak, not https://example.com/a.png", []),
    ],
)
def test_an_image_is_found_however_its_path_is_written(tmp_path, text, names):
    for name in ("a.png", "it's a.png"):
        (tmp_path / name).touch()
    assert images_in(text.format(tmp_path), str(tmp_path)) == [str(tmp_path / name) for name in names]


def test_a_chats_flags_may_stand_alone_or_before_the_command():
    bare = parse(["-m", "big", "--add-dir", "attach", "--full-auto", "what is this"])
    assert (bare.command, bare.add_dir, bare.prompt) == ("chat", ["attach"], ["what is this"])
    assert bare.overrides == ['model="big"']
    resumed = parse(["--yolo", "resume", "--last"])
    assert (resumed.command, resumed.bypass, resumed.last) == ("resume", True, True)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("--json", "give it to `moorage exec`"),
        ("resume -o out.txt", "/copy"),
        ("attach --ephemeral", "stored already"),
        ("attach --last", "`moorage resume`"),
        ("--yolo atach", "Did you mean 'attach'?"),
    ],
)
def test_a_flag_that_means_nothing_in_a_chat_is_refused(capsys, line, advice):
    with pytest.raises(SystemExit, match="2"):
        parse(line.split())
    assert advice in capsys.readouterr().err
