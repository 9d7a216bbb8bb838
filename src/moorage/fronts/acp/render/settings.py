"""A thread's settings as modes and config options."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from moorage.domain.bounds import Bounds
from moorage.domain.settings import ApprovalPolicy, EditPolicy, SandboxMode, ThreadSettings
from moorage.wire.mcp import JsonObject

NO_EFFORT = "default"
PLAN = "plan"


class Policy(NamedTuple):
    """The settings that make up a mode."""

    approval: ApprovalPolicy
    sandbox: SandboxMode
    edits: EditPolicy | None = None

    def is_within(self, bounds: Bounds) -> bool:
        is_listed = self.approval in bounds.approvals and self.sandbox in bounds.sandbox_modes
        return is_listed and bounds.allows_edits(self.edits)

    def __str__(self) -> str:
        edits = f", edits {self.edits}" if self.edits else ""
        return f"Approval policy {self.approval}, sandbox {self.sandbox}{edits}"


class Mode(NamedTuple):
    """An entry of the editor's menu of modes."""

    name: str
    description: str
    policy: Policy


class Choices(NamedTuple):
    """What the configuration offers."""

    defaults: ThreadSettings
    models: Callable[[ThreadSettings], dict[str, list[str]]]
    """Gives the models that a thread may have, its own among them, each with its efforts."""
    bounds: Bounds = Bounds()


_MODES = {
    "read-only": Mode("Read only", "Reads freely, and asks before any change", Policy("on-request", "read-only")),
    "ask": Mode(
        "Always ask",
        "Asks before every edit, and every command or tool that does more than read",
        Policy("untrusted", "workspace-write"),
    ),
    "accept-edits": Mode(
        "Accept edits",
        "Edits the workspace freely, and asks before every command or tool that does more than read",
        Policy("untrusted", "workspace-write", "workspace_session"),
    ),
    "review-edits": Mode(
        "Review edits",
        "Asks before every patch. Commands run unasked in the sandbox, and may write to the workspace",
        Policy("on-request", "workspace-write", "ask"),
    ),
    "auto": Mode(
        "Auto",
        "Edits and runs commands in the workspace, and asks before leaving the sandbox",
        Policy("on-request", "workspace-write"),
    ),
    "full-access": Mode("Full access", "No sandbox and no questions", Policy("never", "danger-full-access")),
}


def policy_of(settings: ThreadSettings) -> Policy:
    return Policy(settings.approval, settings.sandbox.mode, settings.edit_policy)


def modes(settings: ThreadSettings, choices: Choices) -> dict[str, Mode]:
    """Lists the modes. Settings that fit none of the usual ones are a mode of their own, never shown as the nearest."""
    found = {mode_id: each for mode_id, each in _MODES.items() if each.policy.is_within(choices.bounds)}
    for mode_id, name, source in (("configured", "As configured", choices.defaults), ("custom", "Custom", settings)):
        if (policy := policy_of(source)) not in (each.policy for each in found.values()):
            found[mode_id] = Mode(name, str(policy), policy)
    return found | {PLAN: Mode("Plan", "Changes nothing, and proposes a plan for you to accept", policy_of(settings))}


def current_mode(settings: ThreadSettings, choices: Choices) -> str:
    return PLAN if settings.mode == "plan" else usual_mode(settings, choices)


def usual_mode(settings: ThreadSettings, choices: Choices) -> str:
    """The mode that holds whenever the thread is not planning."""
    return next(mode_id for mode_id, each in modes(settings, choices).items() if each.policy == policy_of(settings))


def efforts(settings: ThreadSettings, choices: Choices) -> list[str]:
    return list(dict.fromkeys(filter(None, (*choices.models(settings)[settings.model], settings.effort_in_force))))


def opened(settings: ThreadSettings, choices: Choices) -> JsonObject:
    """Renders a session's settings. An editor that knows config options ignores `modes`, so the mode is in both."""
    listed = [
        {"id": mode_id, "name": each.name, "description": each.description}
        for mode_id, each in modes(settings, choices).items()
    ]
    state = {"currentModeId": current_mode(settings, choices), "availableModes": listed}
    return {"modes": state, "configOptions": options(settings, choices)}


def options(settings: ThreadSettings, choices: Choices) -> list[JsonObject]:
    listed = [
        {"value": mode_id, "name": each.name, "description": each.description}
        for mode_id, each in modes(settings, choices).items()
    ]
    models = [{"value": name, "name": name} for name in choices.models(settings)]
    levels = [{"value": name, "name": name.capitalize()} for name in efforts(settings, choices)]
    return [
        _select("mode", "Approval mode", "mode", current_mode(settings, choices), listed),
        _select("model", "Model", "model", settings.model, models),
        _select("effort", "Reasoning effort", "thought_level", settings.effort_in_force or NO_EFFORT, levels),
    ]


def updates(settings: ThreadSettings, choices: Choices) -> Iterator[JsonObject]:
    yield {"sessionUpdate": "current_mode_update", "currentModeId": current_mode(settings, choices)}
    yield {"sessionUpdate": "config_option_update", "configOptions": options(settings, choices)}


def _select(option_id: str, name: str, category: str, current: str, values: list[dict[str, str]]) -> JsonObject:
    named = {"id": option_id, "name": name, "category": category}
    return {**named, "type": "select", "currentValue": current, "options": values}
