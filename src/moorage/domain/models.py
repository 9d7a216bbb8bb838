"""What is known of a model, and what its name alone says."""

import re
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from moorage.domain.settings import DEFAULT_EFFORT

Family = Literal["gpt", "gpt-oss", "claude", "gemini", "grok", "open", "other"]
"""Those that are called open have published weights, and other is any name that says nothing."""
WindowSource = Literal["configuration", "server", "library", "assumed"]

ASSUMED_WINDOW = 128_000
USUAL_OUTPUT_LIMIT = 64_000
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
"""The efforts that the APIs have, from least to most."""

_CODEXS_OWN_EFFORTS = {"ultra": "xhigh", "persistent": "xhigh"}
_FULL_AT = 0.85


class Model(Struct, frozen=True, kw_only=True):
    """What is known of one model."""

    family: Family = "other"
    window: int = ASSUMED_WINDOW
    window_source: WindowSource = "assumed"
    price_step: int | None = None
    """The size of a prompt above which it costs more for each token, or is refused though the window has room."""
    output_limit: int = USUAL_OUTPUT_LIMIT
    efforts: tuple[str, ...] | None = None
    """Empty for a model that does not think, and None where that is not known."""
    compact_limit: int | None = None
    """The size at which the user wants a thread compacted, where 0 is never."""

    @property
    def thinks(self) -> bool:
        """Tells whether the model is known to reason."""
        return bool(self.efforts)

    @property
    def wants_edit_file(self) -> bool:
        """Tells whether the model is known not to have been trained on `apply_patch`."""
        return self.family not in ("gpt", "gpt-oss", "other")

    @property
    def full_at(self) -> int | None:
        """The size of a thread at which it is compacted, which leaves room for one more step. None is never."""
        limit = self.compact_limit
        if limit is not None and (limit < self.window or self.window_source == "assumed"):
            return limit or None
        return int(min(self.window, self.price_step or self.window) * _FULL_AT)

    def effort_for(self, wanted: str | None) -> str | None:
        """Gives the effort to ask for: the wanted one, or else the nearest that the model has."""
        if not wanted or wanted == DEFAULT_EFFORT:
            return None
        if self.efforts is not None and wanted in self.efforts:
            return wanted
        wanted = _CODEXS_OWN_EFFORTS.get(wanted, wanted)
        if self.efforts is None or (self.efforts and wanted not in EFFORTS):
            return wanted  # the provider may have a level that is newer than this list
        return nearest_effort(wanted, self.efforts)


def nearest_effort(wanted: str, efforts: tuple[str, ...]) -> str | None:
    """Picks the level that is closest to `wanted`. Any thinking is closer to some thinking than none is."""
    ranked = [each for each in EFFORTS if each in efforts and (each != "none" or wanted == "none")]
    if wanted not in EFFORTS:
        return None
    return min(ranked, key=lambda each: abs(EFFORTS.index(each) - EFFORTS.index(wanted)), default=None)


def _row(pattern: str, family: Family, output_limit: int, efforts: str, step: int = 0) -> tuple[str, Model]:
    return pattern, Model(
        family=family, output_limit=output_limit, efforts=tuple(efforts.split()), price_step=step or None
    )


_OPEN = """qwen qwq llama codellama tinyllama gemma codegemma deepseek mistral mixtral ministral magistral devstral
    codestral kimi glm minimax phi-?[34] granite nemotron olmo smollm starcoder command-[ar] hermes"""

# The library of windows and prices has neither output limits nor efforts. The first row that matches holds, and each
# maker's last row takes the models that are newer than this table.
_BY_NAME = (
    _row(r"claude-3-7", "claude", 64_000, "none low medium high"),
    _row(r"claude-3-5", "claude", 8192, ""),
    _row(r"claude-[23]\b", "claude", 4096, ""),
    _row(r"claude-(4-opus|opus-4(-[01]\b|-\d{8}|$))", "claude", 32_000, "none low medium high"),
    _row(r"claude-(4-|[a-z]+-4(-[015]\b|-\d{8}|$))", "claude", 64_000, "none low medium high"),
    _row(r"claude-[a-z]+-4-6\b", "claude", 128_000, "none low medium high max"),
    _row(r"claude-(haiku-5|(opus|sonnet)-(4|5(-\d{8}|$)))", "claude", 128_000, "none low medium high xhigh max"),
    _row(r"claude-[a-z]+-(\d|latest|preview)", "claude", 128_000, "low medium high xhigh max"),
    (r"claude", Model(family="claude")),
    _row(r"gpt-oss", "gpt-oss", 32_768, "low medium high"),
    _row(r"gpt-4-1\b", "gpt", 32_768, ""),
    _row(r"(chat)?gpt-(4o|[\d-]+chat)", "gpt", 16_384, ""),
    _row(r"gpt-(35?|4)\b", "gpt", 4096, ""),
    _row(r"o[134]\b|codex-mini", "gpt", 100_000, "low medium high"),
    _row(r"gpt-5-pro", "gpt", 128_000, "high", 272_000),
    _row(r"gpt-5-\d-pro", "gpt", 128_000, "medium high xhigh", 272_000),
    _row(r"gpt-5(-1)?-codex(?!-max)", "gpt", 128_000, "low medium high", 272_000),
    _row(r"gpt-5-[12]-codex", "gpt", 128_000, "low medium high xhigh", 272_000),
    _row(r"gpt-5-1\b", "gpt", 128_000, "none low medium high", 272_000),
    _row(r"gpt-5-[2-5]\b", "gpt", 128_000, "none low medium high xhigh", 272_000),
    _row(r"gpt-(5-6\b|6-(sol|luna|1-terra))", "gpt", 128_000, "none low medium high xhigh max", 272_000),
    _row(r"gpt-5\b", "gpt", 128_000, "minimal low medium high", 272_000),
    _row(r"gpt-(\d|([a-z]+-)?latest|daybreak)", "gpt", 128_000, "low medium high xhigh max", 272_000),
    (r"gemini", Model(family="gemini")),
    (r"grok", Model(family="grok")),
    (rf"(.*-)?({'|'.join(_OPEN.split())})", Model(family="open")),
)


@lru_cache(maxsize=64)
def by_name(name: str) -> Model:
    """Tells what a model's name says of it, however a router or a cloud spells that name."""
    plain = re.sub(r"[.@]", "-", re.sub(r"^(.*/)?(ft:|(\w+\.)?(anthropic|openai)\.)?|:.*", "", name[:200].lower()))
    return next((model for pattern, model in _BY_NAME if re.match(pattern, plain)), Model())
