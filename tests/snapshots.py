"""Texts that must change only on purpose. `make snapshots` writes them anew; read the diff before you commit it."""

import os
import shutil
from pathlib import Path

SNAPSHOTS = Path(__file__).parent / "contract" / "snapshots"


def assert_unchanged(folder, texts):
    """Compares the texts, by name, with all the files in that folder of snapshots."""
    folder = SNAPSHOTS / folder
    if os.environ.get("MOORAGE_WRITE_SNAPSHOTS"):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for name, text in texts.items():
            (folder / f"{name}.txt").write_text(text)
    advice = "If this change is meant, run `make snapshots`."
    assert sorted(texts) == sorted(path.stem for path in folder.glob("*.txt")), advice
    for name, text in texts.items():
        assert text == (folder / f"{name}.txt").read_text(), f"{folder.name}/{name}.txt differs. {advice}"
