"""The paths that permission profiles deny, for what is read with no command."""

from collections.abc import Iterable, Mapping

from moorage.domain.permissions import denies, in_force
from moorage.domain.policy import TurnPolicy
from moorage.domain.settings import ThreadSettings
from moorage.files.guarded import MayRead, anything


def not_denied(settings: Iterable[ThreadSettings | TurnPolicy], root: str, env: Mapping[str, str]) -> MayRead:
    """Tells the real paths that none of these settings denies, with `root` as a folder of each workspace. It blocks."""
    if not (places := {(each.sandbox, each.cwd or root) for each in settings if denies(each.sandbox)}):
        return anything
    from moorage.sandbox.profile.rules import ProfileRules  # only a profile needs it

    profiles = [ProfileRules(in_force(sandbox, (root,)), cwd, env) for sandbox, cwd in places]
    return lambda path: not any(each.hides(path) for each in profiles)
