"""The rules for labels, as transcripts in scenarios/. A line with `>` is sent, and gives those below it.

    > configure NAME=VALUE ...        > batch ID [ROW_ID=]VALUE[:LABEL] ... [@TIME]       > idle SECONDS
    > reset                           > labels [batch=ID] [ROW_ID:]LABEL ... [@TIME]      > restart

`-` is a null label, and a name in quotes is a string even if it looks like a number. Times count from 0.
Each scenario starts with `===`, on a stream with k=1 that has learned the rows 1:low and 9:high. One that
starts with `=== cold` has learned nothing.
"""

import re
from pathlib import Path

import orjson
import pytest

from driftknn.wire.messages import validate
from driftknn.wire.schema import OUTPUT
from tests.support.bad_messages import message
from tests.support.offline_worker import SENT, OfflineWorker

START = int(SENT) - 10**8
_IMPLIED = ("rows_received", "rows_predicted", "rows_scored", "rows_correct")
SCENARIOS = {
    f"{path.stem}: {title}": text
    for path in sorted(Path(__file__).with_name("scenarios").iterdir())
    for title, text in re.findall(r"^=== (.*?)\n(.*?)(?=^===|\Z)", path.read_text(), re.M | re.S)
}


def name(word):
    return None if word == "-" else int(word) if word.isdecimal() else word.strip('"')


def shown(value):
    return (
        "-" if value is None else f'"{value}"' if isinstance(value, str) and value.isdecimal() else str(value)
    )


class Transcript:
    def __init__(self, restores):
        self.worker, self._restores, self._time = OfflineWorker(max_early_labels=4), restores, 0

    def run(self, line):
        """Returns the lines that a command gives."""
        worker, (command, *words) = self.worker, line.split()
        if words and words[-1].startswith("@"):
            self._time = float(words.pop()[1:])
        for seen in (worker.published, worker.dead_letters, worker.counts):
            seen.clear()
        if command == "idle":
            worker.idle(float(words[0]))
        elif command != "restart":
            worker.commit(getattr(self, f"_{command}")(*words))
        if command == "restart" or (self._restores and command != "idle"):
            worker.restore()
        counts = [
            f"{what}={count}"
            for what, count in sorted(worker.counts.items())
            if count and what not in _IMPLIED
        ]
        lines = [self._show(kind, orjson.loads(value)) for kind, value in worker.published]
        return lines + [f"counted {' '.join(counts)}"] * bool(counts)

    def _configure(self, *pairs):
        return message("configure", settings={pair.split("=")[0]: name(pair.split("=")[1]) for pair in pairs})

    def _reset(self):
        return message("reset")

    def _batch(self, batch, *rows):
        ids, values, labels = zip(
            *(re.fullmatch(r"(?:(.+)=)?(\d+)(?::(.+))?", row).groups() for row in rows), strict=True
        )
        given = {key: list(map(name, each)) for key, each in (("ids", ids), ("labels", labels)) if each[0]}
        features = [[int(value)] for value in values]
        return message("batch", batch=name(batch), features=features, time=START + self._time, **given)

    def _labels(self, *words):
        fields = {"batch": name(words[0].removeprefix("batch="))} if words[0].startswith("batch=") else {}
        *ids, labels = zip(*(map(name, word.split(":")) for word in words[len(fields) :]), strict=True)
        return message(
            "labels", labels=labels, time=START + self._time, **fields, **({"ids": ids[0]} if ids else {})
        )

    def _show(self, kind, record):
        if kind == "dead-letter":
            validate(record)  # it can be sent again
            letter = self.worker.dead_letters.pop(0)
            batch = [f"batch={shown(record['batch'])}"] if "batch" in record else []
            labels = self._by_row(record, [shown(label) for label in record["labels"]], ":")
            return f"dead letter {' '.join(batch + labels)} ({letter['reason']}) {letter['detail'].decode()}"
        OUTPUT.validate_python(record)
        if kind == "predictions":
            rows = self._by_row(record, record["predictions"], "=")
            return f"predicted {record['batch']}: {' '.join(rows)} from {record['labelled_rows']} rows"
        pairs = [
            f"{said}/{shown(label)}"
            for said, label in zip(record["predictions"], record["labels"], strict=True)
        ]
        verb, total = "corrected" if record.get("correction") else "scored", record["total"]
        rows = " ".join(self._by_row(record, pairs, "="))
        return f"{verb} {shown(record['batch'])}: {rows}, now {total['correct']} of {total['rows']}"

    @staticmethod
    def _by_row(record, cells, mark):
        rows = list(map(shown, record.get("ids", []))) or [f"#{row}" for row in record.get("row_numbers", [])]
        return [f"{row}{mark}{cell}" for row, cell in zip(rows, cells, strict=True)] if rows else cells


def played(title, text, restores):
    """The scenario's commands and comments, with what they really give."""
    transcript, lines = Transcript(restores), []
    transcript.run("configure k=1 distance=manhattan")
    if not title.partition(": ")[2].startswith("cold"):
        transcript.run("batch seed 1:low 9:high")
    for line in text.splitlines():
        if line.startswith(">"):
            lines += [line, *(f"  {each}" for each in transcript.run(line[1:]))]
        elif not line.startswith(" "):
            lines.append(line)
    return lines


@pytest.mark.parametrize("restores", [False, True], ids=["undisturbed", "restored after each message"])
@pytest.mark.parametrize("title", SCENARIOS)
def test_scenario(title, restores):
    assert played(title, SCENARIOS[title], restores) == SCENARIOS[title].splitlines()
