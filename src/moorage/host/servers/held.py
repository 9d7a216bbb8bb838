"""Tracking a holder's current leases, and the replaced ones whose calls are still running."""

from moorage.pool.lease import Lease


class HeldLeases:
    """One holder's current leases by server name, and those that it has replaced and whose calls may still finish."""

    def __init__(self) -> None:
        self.leases: dict[str, Lease] = {}
        self._retired: list[Lease] = []

    def release(self) -> None:
        for lease in [*self.leases.values(), *self._retired]:
            lease.release()

    def _retire(self, lease: Lease) -> None:
        """Releases a lease as soon as its calls have finished."""
        self._retired = [each for each in self._retired if each.id in each.group.leases] + [lease]
        lease.retire()
