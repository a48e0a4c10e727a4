"""What a stream says of its predictions before their labels come, and learns when they do."""

from driftknn.core.memory.records import Records
from driftknn.core.quality.class_rates import ClassRates
from driftknn.core.quality.expectation import Expectation
from driftknn.core.quality.positive import PositiveClass, find_class
from driftknn.core.quality.scoring import Scoreboard
from driftknn.core.settings import ModelSettings
from driftknn.core.types import NONE, Ints, Name, State
from driftknn.core.unused_options import unused_options


class Forecast:
    def __init__(self, saved: State | None = None) -> None:
        self.positive = PositiveClass.restore(saved["positive"]) if saved and saved["positive"] else None
        self.expectation = Expectation(**saved["expectation"]) if saved else Expectation()
        self.predicted = ClassRates(**saved["predicted"]) if saved else ClassRates()
        """The mix of the predicted classes."""
        self._vote: str = saved["vote"] if saved else ""
        self._decision: str = saved["decision"] if saved else ""
        """These name the settings under which the rest was learned."""
        self._classes: int = saved["classes"] if saved else 0
        """How many classes there were when the positive class was last looked for."""

    def save(self) -> State:
        return {
            "positive": self.positive and self.positive.save(),
            "expectation": self.expectation.save(),
            "predicted": self.predicted.save(),
            "vote": self._vote,
            "decision": self._decision,
            "classes": self._classes,
        }

    def follow(self, settings: ModelSettings, classes: list[Name], next_seq: int) -> None:
        """Drop what was learned under other settings, and ignore the rows predicted under them."""
        unused = {*unused_options(settings), "training"}
        vote = " ".join(str(value) for name, value in settings.describe_vote().items() if name not in unused)
        positive, name = self.positive, settings.positive
        if name is None:
            self.positive = None
        elif positive is None or (positive.name != name and find_class(name, classes) != positive.code):
            self.positive, self._classes = PositiveClass(name, next_seq), 0
            self._find_positive(classes, next_seq)
        else:
            positive.name = name
            if vote != self._vote:
                positive.recalibrate(next_seq)
        decision = "" if name is None else f"{settings.threshold} {name}"
        if (vote, decision) != (self._vote, self._decision):
            self.expectation = Expectation(next_seq)
        self._vote, self._decision = vote, decision

    def _find_positive(self, classes: list[Name], next_seq: int) -> None:
        if self.positive and len(classes) != self._classes:
            code, self._classes = find_class(self.positive.name, classes), len(classes)
            if self.positive.code not in (NONE, code):  # a class has come that is written just as the setting
                self.positive = PositiveClass(self.positive.name, next_seq)
            self.positive.code = code

    def learn(
        self,
        records: Records,
        slots: Ints,
        codes: Ints,
        board: Scoreboard,
        classes: list[Name],
        next_seq: int,
    ) -> None:
        """The rows in these slots have their first labels, which `board` has counted."""
        self.expectation.add(records, slots, codes)
        if self.positive:
            self._find_positive(classes, next_seq)
            self.positive.add(records, slots, codes, board.label_counts)

    def correct(
        self, before: Records, codes: Ints, board: Scoreboard, classes: list[Name], next_seq: int
    ) -> None:
        """The rows that had these records have other labels, which `board` has counted."""
        self.expectation.correct(before, codes, board.rows)
        if self.positive:
            self._find_positive(classes, next_seq)
            self.positive.correct(before, codes, board.label_counts, board.rows)
