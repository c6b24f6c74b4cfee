"""Whether the process is doing its job, and if not, why."""

from collections import Counter
from collections.abc import Sequence

from nunchi_actors.ports import Transport
from nunchi_actors.runtime import Statistics, TransportStatistics


class Health:
    def __init__(self, expected: Sequence[Transport]) -> None:
        self._expected = Counter(transport.name for transport in expected)

    def transports(self, statistics: Statistics) -> list[TransportStatistics]:
        """With those that the runtime does not list yet, because they have never connected."""
        missing = self._expected - Counter(transport.name for transport in statistics.transports)
        return [
            *statistics.transports,
            *(
                TransportStatistics(name=name, connected=False, detail="starting")
                for name in missing.elements()
            ),
        ]

    def problems(self, statistics: Statistics) -> list[str]:
        problems = [
            f"the {transport.name} transport is down: {transport.detail or 'no reason given'}"
            for transport in self.transports(statistics)
            if not transport.connected
        ]
        if statistics.journal_failure:
            problems.append(statistics.journal_failure)
        for agent, room, reason in statistics.quarantined[:20]:
            problems.append(f"{agent} in {room} is quarantined: {reason}")
        return problems
