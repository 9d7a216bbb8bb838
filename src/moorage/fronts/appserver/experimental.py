"""What a client may ask for only after opting in to Codex's experimental API, and what moorage does not serve."""

from contextlib import suppress

from msgspec import Raw

from moorage.wire.bulk import RawJson
from moorage.wire.codec import decode
from moorage.wire.jsonrpc import INVALID_REQUEST, METHOD_NOT_FOUND, RpcError

_ANY_THREAD = "permissions runtimeWorkspaceRoots useSearchMcp"
_ANY_INPUT = "additionalContext responsesapiClientMetadata responsesapiClientMetadataPatch"
EXPERIMENTAL_FIELDS = {
    method: frozenset(names.split())
    for method, names in {
        "thread/start": f"""{_ANY_THREAD} allowProviderModelFallback daybreakEnabled daybreakProgramPropagationEnrolled
            dynamicTools environments experimentalRawEvents historyMode mockExperimentalField multiAgentMode projectId
            selectedCapabilityRoots""",
        "thread/resume": f"{_ANY_THREAD} history initialTurnsPage path",
        "thread/fork": f"""{_ANY_THREAD} attachToSource beforeTurnId deferGoalContinuation
            experimentalDisablePredictionMcp experimentalPredictionMode path""",
        "thread/list": "ancestorThreadId attachedToThreadId includeAttachedThreads parentThreadId projectId",
        "thread/delete": "savedSideChatIds",
        "turn/start": f"""{_ANY_INPUT} collaborationMode cyberAccessProgram environments multiAgentMode permissions
            runtimeWorkspaceRoots""",
        "turn/steer": _ANY_INPUT,
        "command/exec": "permissionProfile",
    }.items()
}
EXPERIMENTAL_METHODS = ("collaborationMode/", "fuzzyFileSearch/session", "thread/settings/")

_UNSET = tuple(map(Raw, (b"null", b"false", b"[]", b"{}", b'""')))
_CODEX_FAMILIES = """account accountSession app collaborationMode command config environment experimentalFeature
    externalAgentConfig feedback fs fuzzyFileSearch hooks marketplace mcpServer memory model modelProvider
    permissionProfile plugin process project remoteControl review server skills thread threadSection turn
    userVerification windowsSandbox"""


def check_stable(method: str, params: RawJson) -> None:
    """Raises RpcError if the request uses something experimental."""
    used = [method] if method.startswith(EXPERIMENTAL_METHODS) else []
    if fields := EXPERIMENTAL_FIELDS.get(method):
        with suppress(ValueError):
            given = decode(params, dict[str, Raw])
            used += [f"{method}.{name}" for name in sorted(fields & given.keys()) if given[name] not in _UNSET]
    if used:
        fix = "set capabilities.experimentalApi in initialize"
        raise RpcError(INVALID_REQUEST, f"{used[0]} requires experimentalApi capability; {fix}")


def unsupported(method: str) -> RpcError:
    """Makes the error for a method that is not served.

    Clients do without a feature on -32601. Codex itself answers a name that means nothing with -32600.
    """
    listed = "docs/reference/app-server-methods.md lists what is"
    if method.partition("/")[0] in _CODEX_FAMILIES.split():
        return RpcError(METHOD_NOT_FOUND, f"`{method[:100]}` is not supported by moorage; {listed}")
    return RpcError(INVALID_REQUEST, f"Invalid request: unknown method `{method[:100]}` is not supported; {listed}")
