"""Work that is done but not committed: the contents of the next transaction."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from driftknn.service.monitoring.commit_stats import CommitStats
from driftknn.service.records import InputRecord, Output, OutputRecord, OutputRun
from driftknn.wire.state.changelog import Changes


@dataclass
class Pending:
    outputs: defaultdict[int, list[Output]] = field(default_factory=lambda: defaultdict(list))
    """By the input partition that caused them."""
    state: defaultdict[int, Changes] = field(default_factory=lambda: defaultdict(dict))
    """By state partition."""
    offsets: dict[int, int] = field(default_factory=dict)
    """The next offset of each input partition whose offset or state has changed."""
    input_bytes: int = 0
    output_bytes: int = 0
    stats: CommitStats = field(default_factory=CommitStats)

    def count_input(self, records: Sequence[InputRecord]) -> None:
        self.input_bytes += (size := sum(len(record.value or b"") for record in records))
        self.stats.counts["input_bytes",] += size
        self.stats.timestamps += [record.time for record in records]

    def add_output(self, input_partition: int, output: OutputRecord) -> None:
        self.outputs[input_partition].append(output)
        self.output_bytes += (size := len(output.value or b""))
        self.stats.counts["output_bytes", output.topic] += size

    def add_run(self, input_partition: int, run: OutputRun) -> None:
        self.outputs[input_partition].append(run)
        self.output_bytes += (size := sum(map(len, run.values)))
        self.stats.counts["output_bytes", run.topic] += size
