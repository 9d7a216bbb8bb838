"""The thread as the model sees it, kept up to date event by event."""

from copy import copy
from itertools import count
from typing import Any

from msgspec.structs import astuple, replace

from moorage.domain import events as e
from moorage.domain import items as i
from moorage.domain.plans import as_written
from moorage.domain.preamble import Preamble
from moorage.providers.base import Break, KeptReasoning, Note
from moorage.tools.output.excerpt import WHERE_SAVED, shorten

Entry = Preamble | Note | i.ModelItem
"""Only the first entry can be a preamble."""

KEPT_OUTPUT_BYTES = 600
"""How much output stays of each call that a compaction keeps."""
SUMMARY = "[moorage: to make room, the conversation so far was replaced by this summary. Carry on from it.]\n\n"
MOST_IMAGES = 20
"""With more in one request, Anthropic's API refuses any that has over 2,000 pixels a side."""
MOST_IMAGE_BYTES = 18_000_000
"""As base64. It leaves room for the text in 20 MB, which is all that some providers take in one request."""
FAILED = Break("user", "")
"""Follows a turn that failed. The model is told nothing of that."""

_INTERRUPTED = Break("user", "[moorage: the turn above was interrupted, and its commands were ended.]")
_NO_IMAGE = i.Text("[moorage: an image was here.]")
_HEAD = -1
_other_keys = count()


class Change(Note, frozen=True):
    """A note that amends the preamble. A compaction needs none of them, since it begins with the latest preamble."""


class History:
    """What the model is sent of a thread. A review sees only itself, and later turns only its request and findings."""

    def __init__(self) -> None:
        self._thread = _Entries()
        self._review: _Entries | None = None
        self._requested: list[i.AddedCall] = []
        """The calls of the last reply that have not begun."""

    def entries(self, trial: i.Compaction | None = None) -> list[Entry]:
        """Gives the same objects each time, so that a provider can tell cheaply what is new.

        With a `trial`, it gives what that compaction would leave, and changes nothing.
        """
        current = self._review or self._thread
        if trial:
            current = copy(current)
            current.entries = current.entries | {trial.id: None}
            current.compact(trial)
        return [each for each in current.entries.values() if each is not None]

    def told(self) -> tuple[Preamble | None, frozenset[str]]:
        """Gives the latest preamble, and the files that it and the earlier ones quote in the entries."""
        current = self._review or self._thread
        return current.told, current.quoted

    def apply(self, event: e.Event) -> None:
        match event:
            case e.TurnStarted(reviews=True):
                self._review = _Entries()
            case e.TurnStarted():
                self._thread.turn_start = len(self._thread.entries)
            case e.TurnEnded():
                for call in () if self._review else self._requested:
                    self._thread.put(next(_other_keys), call)
                self._review, self._requested = None, []
                if event.outcome != "completed":
                    self._thread.put(next(_other_keys), _INTERRUPTED if event.outcome == "interrupted" else FAILED)
            case e.ItemStarted(item=item) if not isinstance(item, i.ReviewMark) and not _is_users_command(item):
                (self._review or self._thread).begin(item)
                if isinstance(item, i.Call):
                    del self._requested[:1]  # they begin in order
            case e.ItemCompleted(item=i.Compaction() as item):
                (self._review or self._thread).compact(item)
            case e.ItemCompleted():
                self.add(event.item)
            case e.ContextAdded(preamble=Preamble() as preamble):
                (self._review or self._thread).tell(preamble)
            case e.ContextAdded(ended=e.CommandEnd()):
                for text in event.notes:
                    self._put_everywhere(next(_other_keys), Note("user", text))
            case e.ContextAdded():
                self._requested += event.requested
                for each in filter(None, (self._thread, self._review)) if event.withheld else ():
                    each.withhold(event.withheld)
                for added in event.items:  # a client's ids for calls may be those of other items
                    self._put_everywhere(added.id if isinstance(added, i.UserMessage) else next(_other_keys), added)
                for text in event.notes:
                    (self._review or self._thread).put(next(_other_keys), Note("user", text))

    def add(self, item: i.Item) -> None:
        """Adds a finished item, in the place where it began or else at the end."""
        if isinstance(item, i.ReviewMark):
            if item.is_end:
                self._thread.put(item.id, i.AgentMessage(item.id, item.text))
        elif isinstance(item, i.CommandRun) and item.by_user and item.name == i.SET_UP:
            if item.status != "completed":
                failure = f"[moorage: this worktree's set-up command failed: {item.command}]\n{item.output}"
                self._put_everywhere(item.id, Note("user", failure))
        elif isinstance(item, i.CommandRun) and item.by_user:
            self._put_everywhere(item.id, Note("user", f"[moorage: the user ran {item.command}]\n{item.output}"))
        elif isinstance(item, i.UserMessage):
            self._put_everywhere(item.id, item)
        elif isinstance(item, i.AgentMessage):
            if whole := as_written(item):
                (self._review or self._thread).put(item.id, whole)
        elif not isinstance(item, i.Compaction):
            (self._review or self._thread).put(item.id, _bare(item) if isinstance(item, i.Call) else item)

    def _put_everywhere(self, key: str | int, entry: Entry) -> None:
        for each in filter(None, (self._thread, self._review)):
            each.put(key, entry)


class _Entries:
    """One conversation, in order. An item that has begun holds its place with None."""

    def __init__(self) -> None:
        self.entries: dict[str | int, Entry | None] = {_HEAD: None}
        self.told: Preamble | None = None
        self.quoted: frozenset[str] = frozenset()
        self.turn_start = 1
        """How many entries there were when the last turn began."""
        self._briefs: set[str] = set()
        self._images: dict[str | int, tuple[int, int]] = {}
        """The number and the length of each entry's images, the oldest first."""
        self._unseen: set[str | int] = set()
        """Those of them that came after the model's last reply."""

    def begin(self, item: i.Item) -> None:
        self.entries[item.id] = None
        if not isinstance(item, i.UserMessage) and not (isinstance(item, i.Call) and item.joins_previous):
            self._unseen.clear()

    def put(self, key: str | int, entry: Entry) -> None:
        self.entries[key] = entry
        parts = entry.images if isinstance(entry, i.Call) else entry.content if isinstance(entry, i.UserMessage) else ()
        if lengths := [len(part.url) for part in parts if isinstance(part, i.Image)]:
            self._images[key] = len(lengths), sum(lengths)
            self._unseen.add(key)
            if self._fullness() > 1:
                self._drop_images()

    def withhold(self, keys: tuple[str, ...]) -> None:
        for key in self.entries.keys() & keys:
            self.entries[key] = None
            self._images.pop(key, None)

    def tell(self, preamble: Preamble) -> None:
        """Puts a preamble's changes before the turn's input, which the model has yet to see, or all of it first."""
        if preamble.notes and self.told:
            inputs = [self.entries.popitem() for _ in range(len(self.entries) - self.turn_start)]
            for each in preamble.notes:
                self.entries[next(_other_keys)] = Change("user" if each.role == "user" else "developer", each.text)
            self.entries.update(reversed(inputs))
            self.told, self.quoted = preamble, self.quoted | _quoted(preamble)
        else:
            self.entries = {key: entry for key, entry in self.entries.items() if not isinstance(entry, Change)}
            self.entries[_HEAD], self.told, self.quoted = preamble, preamble, _quoted(preamble)

    def compact(self, item: i.Compaction) -> None:
        if item.summary is None:
            del self.entries[item.id]
            return
        keys, old = list(self.entries), self.entries
        self.quoted = _quoted(self.told)
        self.entries = {
            _HEAD: self.told,
            **{key: _without_images(entry) for key in item.before if (entry := old.get(key))},
            item.id: Note("user", SUMMARY + item.summary),
            **{key: entry if key in self._briefs else _brief(entry) for key in item.after if (entry := old.get(key))},
            **{key: old[key] for key in keys[keys.index(item.id) + 1 :]},  # these came while it was being written
        }
        self._briefs = set(item.after)
        self._images = {key: sizes for key, sizes in self._images.items() if self.entries.get(key) is old[key]}

    def _fullness(self) -> float:
        images, lengths = zip(*self._images.values(), strict=True)
        return float(max(sum(images) / MOST_IMAGES, sum(lengths) / MOST_IMAGE_BYTES))

    def _drop_images(self) -> None:
        """Drops many old images at once, since each change to the past costs the provider's cache of what follows.

        Those from tools go first, as they can be taken again. Those that the model has yet to see go last.
        """
        older = list(self._images)[:-1]
        seen = [key for key in older if key not in self._unseen]
        from_tools = [key for key in seen if isinstance(self.entries[key], i.Call)]
        for keys, fullness in ((from_tools, 0.25), (seen, 0.5), (older, 1)):
            for key in keys:
                if key in self._images and (entry := self.entries[key]) and self._fullness() > fullness:
                    self.entries[key] = _without_images(entry)
                    del self._images[key]


def _quoted(preamble: Preamble | None) -> frozenset[str]:
    return frozenset(path for section in (preamble.sections if preamble else ()) for path in section.sources)


def _is_users_command(item: i.Item) -> bool:
    return isinstance(item, i.CommandRun) and item.by_user


def _bare(call: i.Call) -> i.AddedCall:
    """Gives a call without what only viewers are shown, such as a server's whole result or a patch's diffs."""
    fields: dict[str, Any] = {name: getattr(call, name) for name in i.Call.__struct_fields__}
    return i.AddedCall(**fields)


def _without_images(entry: Entry) -> Entry:
    if isinstance(entry, i.UserMessage):
        return replace(entry, content=tuple(part if isinstance(part, i.Text) else _NO_IMAGE for part in entry.content))
    if isinstance(entry, i.Call):
        return replace(entry, output=f"{entry.output}\n{_NO_IMAGE.text}", images=())
    return entry


def _brief(entry: Entry) -> Entry:
    if isinstance(entry, i.Reasoning):
        return KeptReasoning(*astuple(entry))
    if not isinstance(entry, i.Call):
        return entry
    whole = entry.output.removesuffix(f"\n{_NO_IMAGE.text}")  # which a history that was read again would not have
    output = shorten(whole, KEPT_OUTPUT_BYTES)
    if " bytes here. " in whole and (saved := WHERE_SAVED.search(whole)) and saved[0] not in output:
        output += f"\n[{saved[0]}"
    return replace(entry, output=output, images=())
