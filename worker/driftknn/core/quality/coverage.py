"""Which rows get labels, and how late. The quality figures say nothing of the rows that get none."""

from dataclasses import dataclass

from driftknn.core.types import State

_FADING_ROWS = 100_000
_FADING_MESSAGES = 16


@dataclass(slots=True)
class Coverage:
    """Rows count from when a later row has been labelled, so labels that are merely late lower nothing."""

    labelled: float = 0.0
    passed: float = 0.0
    passed_until: int = 0
    """One past the `seq` of the latest row that has been labelled."""
    usual_delay: float = 0.0
    """A fading mean of the batches by which labels trail their rows."""

    @property
    def share(self) -> float:
        return round(min(self.labelled / self.passed, 1.0), 6) if self.passed else 0.0

    def add(self, labelled: int, latest_seq: int, delay: int) -> None:
        if (passed := latest_seq + 1 - self.passed_until) > 0:
            kept = _FADING_ROWS / (_FADING_ROWS + passed)
            self.labelled, self.passed = self.labelled * kept, self.passed * kept + passed
            self.passed_until += passed
        self.labelled += labelled
        self.usual_delay += (delay - self.usual_delay) / (_FADING_MESSAGES if self.usual_delay else 1)

    def save(self) -> State:
        """Its fields, so `Coverage(**saved)` restores it."""
        return {name: getattr(self, name) for name in self.__slots__}
