"""Reading where a child stands, whether it is loaded or not."""

from moorage.domain.agents import AgentState
from moorage.domain.errors import NotFoundError
from moorage.domain.items import AgentMessage
from moorage.domain.state import Kind
from moorage.host.host import Host


async def state_of(host: Host, child_id: str) -> AgentState:
    """Gives a child's status, with its answer if it has finished. Raises StoreError."""
    try:
        transcript = await host.transcript(child_id)
    except NotFoundError:
        return AgentState("not_found")
    state = transcript.state
    nickname = state.parentage.nickname if state.parentage else None
    last = next(reversed(transcript.turns.values()), None)
    if state.is_archived:
        return AgentState("shutdown", nickname=nickname)
    if state.active or state.waiting:
        return AgentState("running" if state.active else "pending_init", nickname=nickname)
    if last is None or last.outcome != "completed":
        error = last.error if last else None
        return AgentState("errored" if error else "interrupted", error, last.id if last else None, nickname)
    said = [place for place in last.places.values() if place.kind is Kind.AGENT_MESSAGE][-1:]
    items = [item async for stretch in transcript.read([(last, said)]) for item in stretch.items]
    answer = next((item.text for item in items if isinstance(item, AgentMessage)), None)
    return AgentState("completed", answer, last.id, nickname)
