"""The memory that downloaded attachments may take. It refuses rather than waits."""

from collections.abc import Iterator
from contextlib import contextmanager

from attrs import define, field, frozen

from nunchi_actors.errors import NunchiError
from nunchi_actors.ports.validators import at_least

MIB = 1024 * 1024


class FetchError(NunchiError):
    """An attachment was not downloaded. The message never holds its URL, which is a credential."""


@frozen(kw_only=True)
class AttachmentLimits:
    """How large one downloaded attachment may be, and how much may be held at once."""

    max_file_bytes: int = field(default=25 * MIB, validator=at_least(1))
    max_total_bytes: int = field(default=100 * MIB, validator=at_least(1))
    max_files: int = field(default=32, validator=at_least(1))

    @property
    def largest_file_bytes(self) -> int:
        return min(self.max_file_bytes, self.max_total_bytes)


@frozen
class BudgetStatistics:
    files: int = 0
    reserved_bytes: int = 0


@define(eq=False)
class Reservation:
    """One file's share of a `Budget`."""

    _budget: "Budget"
    size_bytes: int = 0

    def resize(self, size_bytes: int) -> None:
        """Change the size of the share.

        Raises `FetchError`, and stays as it was, if that much is not free.
        """
        total = self._budget.limits.max_total_bytes
        free = total - self._budget.statistics().reserved_bytes + self.size_bytes
        if size_bytes > free:
            raise FetchError(
                f"it needs {size_bytes:,} bytes of memory, and other attachments leave {free:,} "
                "(max_total_bytes)"
            )
        self.size_bytes = size_bytes


class Budget:
    """Counts the files and bytes that are held, against `AttachmentLimits`."""

    def __init__(self, limits: AttachmentLimits) -> None:
        self.limits = limits
        self._reservations: set[Reservation] = set()

    def statistics(self) -> BudgetStatistics:
        held = self._reservations
        return BudgetStatistics(len(held), sum(reservation.size_bytes for reservation in held))

    @contextmanager
    def reserved(self) -> Iterator[Reservation]:
        """Reserve a place for one file, with no bytes yet. Raises `FetchError`."""
        if len(self._reservations) >= self.limits.max_files:
            raise FetchError(f"{self.limits.max_files} attachments are held already (max_files)")
        reservation = Reservation(self)
        self._reservations.add(reservation)
        try:
            yield reservation
        finally:
            self._reservations.remove(reservation)
