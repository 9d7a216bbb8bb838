"""Which caches are moved, what they are lent, and when they are pruned."""

import os
import time

import pytest

from moorage.sandbox import caches, folders

TOOLS = {
    "PIP_CACHE_DIR": ".cache/pip",
    "UV_CACHE_DIR": ".cache/uv",
    "npm_config_cache": ".npm",
    "pnpm_config_store_dir": ".local/share/pnpm",
    "YARN_CACHE_FOLDER": ".cache/yarn",
    "YARN_GLOBAL_FOLDER": ".yarn",
    "CARGO_HOME": ".cargo",
    "GOCACHE": ".cache/go-build",
    "GOMODCACHE": "go",
}


@pytest.fixture
def redirect(tmp_path, monkeypatch):
    monkeypatch.setattr(caches.sys, "platform", "linux")

    def run(root="/none", line="make", **env):
        env = {"HOME": str(tmp_path), **env}
        return caches.redirect("/new", env, str(tmp_path), line, lambda path: path.startswith(str(root)))

    return run


@pytest.mark.parametrize("variable", TOOLS)
def test_only_a_cache_that_cannot_be_written_is_moved(redirect, tmp_path, variable):
    env = redirect(tmp_path / TOOLS[variable]).env
    assert [name for name in TOOLS if not env.get(name, "").startswith("/new/")] == [variable]
    assert redirect("/mine", **{variable: "/mine/cache"}).env[variable] == "/mine/cache"
    assert redirect(**{variable: "/mine/cache"}).env[variable].startswith("/new/")


def test_a_cache_that_a_settings_file_names_counts_as_the_tools_own(redirect, tmp_path):
    (tmp_path / ".npmrc").write_text("fund=false\ncache = ~/mine/npm\n")
    assert "npm_config_cache" not in redirect(tmp_path / "mine").env
    assert "NPM_CONFIG_CACHE" not in redirect(NPM_CONFIG_CACHE="/theirs").env


def test_npm_is_not_shown_pnpms_settings(redirect):
    assert "npm_config_store_dir" not in redirect(line="npm install").env
    assert "npm_config_store_dir" in redirect(line="pnpm install").env


def test_cargo_is_lent_its_settings_and_crates_through_no_planted_link(redirect, tmp_path):
    for name in ("config.toml", "bin/cargo", "registry/cache/index/a.crate", "registry/index/index/config.json"):
        (tmp_path / ".cargo" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / ".cargo" / name).write_text(name)
    (new := tmp_path / "new/cargo/registry").mkdir(parents=True)
    (victim := tmp_path / "victim").mkdir()
    (new / "index").symlink_to(victim)
    for loan in redirect(line="cargo build").loans * 2:
        caches.lend(loan, str(tmp_path / "new"))
    assert sorted(os.listdir(new.parent)) == ["config.toml", "registry"]
    assert (new / "cache/index/a.crate").read_text().endswith("a.crate") and not os.listdir(victim)
    for loan in redirect().loans:  # under read-only, a command can replace the caches' own folder
        caches.lend(loan, str(new / "index"))
    assert not os.listdir(victim)


def test_old_folders_and_those_over_the_total_are_pruned(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "MAX_CACHE_BYTES", 100_000)
    (outside := tmp_path / "outside").mkdir(0o755)
    days = {"tmp/new": 1, "tmp/old": 8} | {f"package-caches/{age}": age for age in (0, 1, 2, 31)}
    for name, age in days.items():
        (inner := tmp_path / name / "module").mkdir(parents=True)
        (inner / "file").write_bytes(os.urandom(40_000))
        (inner / "link").symlink_to(outside)
        inner.chmod(0o555)
        os.utime(inner.parent, (time.time() - age * 86400,) * 2)
    folders.prune(tmp_path)
    assert sorted(os.listdir(tmp_path / "package-caches")) == ["0", "1"]
    assert os.listdir(tmp_path / "tmp") == ["new"] and outside.stat().st_mode & 0o777 == 0o755
