"""The leases of one sharing key, with their catalog, their common process and their private ones."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, assert_never

from msgspec.structs import replace

from moorage.domain.ids import now_ms
from moorage.pool.catalog import cache
from moorage.pool.catalog.catalog import FRESH_MS, Catalog
from moorage.pool.known import Known, known_by_command, known_by_name
from moorage.pool.machine import Phase
from moorage.pool.server.resolved import ResolvedServer
from moorage.pool.sharing import Destination, Facts, SharingMode, SharingVerdict, destination, judge
from moorage.pool.slot import Slot

if TYPE_CHECKING:
    from moorage.pool.lease import Lease

log = logging.getLogger(__name__)


class Group:
    """Decides which process serves each of the leases that have one sharing key, and keeps their catalog.

    A group has three kinds of slot:
    - `common`, which every lease joins first. There is always exactly one, though it may be cold.
    - Private slots, each for one lease. A shared slot becomes private when its only user writes and so takes it over,
      or when it is replaced and only finishes its calls. A private slot never becomes shared.
    - At most one `_unwritten`, where agents read once threads have written to the common process.

    The catalog is unknown until `recalled` is done. Then it is the one saved on disk, or it stays missing until a
    start has listed it. `verdict` follows from the catalog and the entry, so it can change with any start.

    Invariants:
    - Each lease is in exactly one slot, `lease.slot`. It moves only through `_move`, and its calls under way finish
      where they began.
    - Under copy on write, no call goes to a process that another lease has written to.
    - `place` never awaits, so two leases cannot both take over the common process.

    `Pool` makes the group and adds leases. `Lease` calls `place` before each request, which applies the pure rules of
    `sharing`. Slots call `learn`, `keep_up_with`, `note_error` and `forget`. When no lease is left and every slot is
    cold, the group calls `on_empty`, and the pool drops it.
    """

    def __init__(self, server: ResolvedServer, on_empty: Callable[[Group], None]) -> None:
        self.server, self._context, self._on_empty = server, server.context, on_empty
        self.leases: dict[str, Lease] = {}
        self.catalog: Catalog | None = None
        self.borrowed: Catalog | None = None
        """A catalog from another workspace. It answers for a server's status, but no model is offered its tools."""
        self.asks_at_start = False
        self.asks_for_roots = False
        """Noted only where the server was offered them without being given them."""
        self.last_error: str | None = None
        self.common = Slot(self)
        self._unwritten: Slot | None = None
        """Where agents read once threads have written to the common process."""
        self.slots = [self.common]
        self._refreshed_for: tuple[str, int] | None = None
        self._judged: tuple[tuple[object, ...], SharingVerdict] | None = None
        """The last verdict, which every call needs. What it takes from the launch is in the key, so never changes."""
        self.recalled = self._context.tasks.start(self._recall())

    def add(self, lease: Lease) -> None:
        self.leases[lease.id] = lease
        self.common.join(lease)
        if self.recalled.done():
            self._prefetch(lease)

    def remove(self, lease: Lease) -> None:
        del self.leases[lease.id]
        lease.slot.leave(lease)

    def verdict(self, *, sharing_on: bool, is_for_agent: bool) -> SharingVerdict:
        """Returns how the server is shared for this kind of holder, and why."""
        # A process from before an upgrade may still speak the older version, and then the stricter rule must hold.
        catalog = self.catalog
        for slot in (self.common, *self._written_slots()):
            if (live := slot.live) and not live.catalog.greeting.is_stateless:
                catalog = live.catalog
                break
        grounds = (sharing_on, is_for_agent, self.asks_at_start, catalog and catalog.greeting)
        if self._judged is None or self._judged[0] != grounds:
            facts = Facts(
                share=self.server.launch.definition.share,
                sharing_on=sharing_on,
                pinned_version=self.server.launch.pinned_version,
                asks_at_start=self.asks_at_start,
                version=catalog.greeting.version if catalog else None,
                known=self._known(catalog),
                has_leases=bool(catalog and catalog.greeting.has_leases),
                is_for_agent=is_for_agent,
            )
            self._judged = grounds, judge(facts)
        return self._judged[1]

    def mode_for(self, lease: Lease) -> SharingMode:
        return self.verdict(sharing_on=lease.holder.sharing_on, is_for_agent=lease.is_agents).mode

    def place(self, lease: Lease, *, writes: bool) -> Slot:
        """Moves the lease to where its next request belongs. Its calls under way finish where they are."""
        mode, has_own = self.mode_for(lease), lease.slot.is_private
        if not has_own and self._is_wrong_about_roots(lease):
            self._replace(self.common)
        shared = self.common
        if mode is SharingMode.COPY_ON_WRITE and not has_own and shared.is_written_by_another(lease):
            shared = self._unwritten = self._unwritten or self._new_slot(private=False)
        is_free = not has_own and mode is not SharingMode.SHARED and shared.is_untouched_but_for(lease)
        match where := destination(mode, writes=writes, has_own=has_own, common_is_untouched=is_free):
            case Destination.COMMON:
                lease.state_lost |= has_own and lease.slot.holds_state and lease.slot.is_written
                self._move(lease, shared)
            case Destination.TAKE_OVER_COMMON:
                self._move(lease, shared)
                self._replace(shared, staying=lease)
            case Destination.NEW_OWN:
                self._move(lease, self._new_slot(private=True))
            case Destination.OWN:
                pass
            case _:
                assert_never(where)
        return lease.slot

    @property
    def may_offer_roots(self) -> bool:
        """Whether leases with any roots, or none, still meet here, since the server has never asked for them."""
        definition = self.server.launch.definition
        return not (self.asks_for_roots or definition.roots or "roots" in definition.client_capabilities)

    def slot_for_listing(self, lease: Lease) -> Slot:
        """Returns the slot that lists: one for everyone, unless each has to answer the server's questions."""
        return self.place(lease, writes=False) if self.asks_at_start else lease.slot

    def note_question(self, slot: Slot, lease: Lease) -> None:
        """Counts a server's question as a write: its answer changes the process, even in a call marked read-only."""
        slot.note_use(lease, writes=True)
        lease.has_written = True
        if not slot.is_private and self.mode_for(lease) is not SharingMode.SHARED:
            self._replace(slot, staying=lease)

    def note_request_for_roots(self) -> None:
        if not self.asks_for_roots:
            self.asks_for_roots = True
            if self.catalog:
                self.learn(self.catalog)

    def note_error(self, error: str) -> None:
        self.last_error = error
        log.warning("%s", error)
        self.server.log.write("moorage", error.split("\n")[:1])

    def learn(self, catalog: Catalog) -> None:
        """Takes a fresh listing as the group's catalog, and saves it."""
        self.catalog = replace(catalog, asks_at_start=self.asks_at_start, asks_for_roots=self.asks_for_roots)
        self.borrowed = None
        self._context.tasks.start(cache.remember(self._context.store, self.server.launch, self.catalog))

    def keep_up_with(self, catalog: Catalog) -> None:
        """Saves a later listing, if it has news or the saved one is growing old."""
        known = self.catalog
        is_same = known and (known.tools, known.lists, known.unknown) == (catalog.tools, catalog.lists, catalog.unknown)
        if known is None or not is_same or now_ms() - known.listed_ms > FRESH_MS / 2:
            self.learn(catalog)

    def restart(self, drain_seconds: float | None) -> int:
        """Drains every slot and starts it again. Returns how many of them were running."""
        if self.server.access and self.catalog and self.catalog.fingerprint != self.server.fingerprint():
            self.catalog = None  # it was another login's
        running = [slot for slot in self.slots if slot.state.phase in (Phase.STARTING, Phase.READY)]
        for slot in list(self.slots):
            slot.drain("was restarted", drain_seconds)
            if slot in running or slot is self.common:
                slot.start_in_background("a restart")
        return len(running)

    def forget_failures(self) -> None:
        self.last_error = None
        for lease in self.leases.values():
            lease.was_waited_for = False
        for slot in list(self.slots):
            slot.forgive()

    def is_known_to_keep_nothing(self) -> bool:
        known = self._known(self.catalog)
        return bool(known and known.share == "always")

    def may_stop_after_writes(self) -> bool:
        """Whether a process that has taken a write may stop when idle. The user's word beats the known list."""
        share = self.server.launch.definition.share
        return share == "always" or (share == "auto" and self.is_known_to_keep_nothing())

    def forget(self, slot: Slot) -> None:
        """Drops a slot that is cold and empty, and gives up the group if nothing else is left."""
        if slot is not self.common and slot in self.slots:
            self.slots.remove(slot)
        if slot is self._unwritten:
            self._unwritten = None
        if not self.leases and all(each.state.phase is Phase.COLD for each in self.slots):
            self._on_empty(self)

    async def _recall(self) -> None:
        self.catalog, self.borrowed = await cache.recall(
            self._context.store, self.server.launch, self.server.fingerprint()
        )
        self.asks_at_start = bool(self.catalog and self.catalog.asks_at_start)
        self.asks_for_roots = any(each and each.asks_for_roots for each in (self.catalog, self.borrowed))
        for lease in list(self.leases.values()):
            self._prefetch(lease)

    def _prefetch(self, lease: Lease) -> None:
        """Starts the server in the background if a new lease finds its catalog missing or stale."""
        if lease.definition.is_editors:
            self.place(lease, writes=False).start_in_background("an editor")
        if self.catalog is None:
            if self.borrowed is None:
                self.slot_for_listing(lease).start_in_background("listing its tools")
            return
        if self.common.live:  # otherwise the next start sees to it
            self.server.keep_program_fresh()
        occasion = (self.server.fingerprint(), self.catalog.listed_ms)
        is_stale = occasion[0] != self.catalog.fingerprint or now_ms() - self.catalog.listed_ms > FRESH_MS
        if is_stale and occasion != self._refreshed_for and not self.common.holds_state:
            self._refreshed_for = occasion
            if self.common.live:
                self._replace(self.common)
            self.common.start_in_background("refreshing an old catalog", outliving_holders=True)
        elif lease.definition.trusted_connectors:  # connectors come and go with the account
            self.common.start_in_background("refreshing its connectors", outliving_holders=True)
            self._context.tasks.start(lease.refresh())

    def _known(self, catalog: Catalog | None) -> Known | None:
        by_command = known_by_command(argv)[0] if (argv := self.server.launch.argv) else None
        return by_command or (known_by_name(catalog.greeting.server_info.get("name")) if catalog else None)

    def _written_slots(self) -> list[Slot]:
        if len(self.slots) > 1 and self.catalog and self.catalog.greeting.is_stateless:
            return [slot for slot in self.slots if slot.is_written]
        return []

    def _is_wrong_about_roots(self, lease: Lease) -> bool:
        """Whether the common process would never ask this agent for its roots, or would ask a holder that has none."""
        if not (lease.has_roots or self.asks_for_roots) or not (live := self.common.live):
            return False
        is_wrong = self.asks_for_roots if live.offers_roots else lease.has_roots and self.may_offer_roots
        return is_wrong and not live.catalog.greeting.is_stateless and not self.common.holds_state

    def _replace(self, old: Slot, staying: Lease | None = None) -> None:
        """Retires a shared slot.

        Its process becomes the own one of `staying`, or stops when its calls have finished.
        """
        if staying is None:
            old.note_state_lost()
        if old is self.common:
            self.common = self._new_slot(private=False)
        else:
            self._unwritten = None
        old.is_private = True
        for lease in list(old.holders.values()):
            if lease is not staying:
                self._move(lease, self.common)

    def _new_slot(self, *, private: bool) -> Slot:
        slot = Slot(self)
        slot.is_private = private
        self.slots.append(slot)
        return slot

    def _move(self, lease: Lease, slot: Slot) -> None:
        if lease.slot is not slot:
            lease.slot.leave(lease)
            slot.join(lease)
            lease.wake()
