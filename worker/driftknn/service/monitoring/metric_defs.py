"""Every metric's declaration. Names here lack the `driftknn_` prefix and a counter's `_total`.

To add one, declare it here, and give it a value in one place:

- a stream's counter: `StreamStats.add` (commit_stats.py), or `Learner.counts` in the core
- a stream's gauge: `_Snapshot.take` (stream_metrics.py), or `QualitySnapshot` (quality_metrics.py)
- a worker's counter: `pending.stats.count(name)` to count at the commit, or `Metrics.count(name)` at once
- a worker's gauge: `StreamStore.gauges`
- a source's counter or gauge: `SourceMetrics.count` or `SourceMetrics.update` (source_metrics.py)
"""

from typing import Literal, NamedTuple

from driftknn.core.errors import Reason


class Metric(NamedTuple):
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    """For a stream's counter with a label: its values. Each is counted under the name `NAME_VALUE`."""


Sample = tuple[str, tuple[str, ...], float | None]
"""A stream's metric by name, its labels after `stream`, and its value if it has one."""

_KNN_LABELS = ("distance", "p", "normalization", "scaler", "k", "window", "training", "spread")
MODEL_LABELS = (*_KNN_LABELS, "auto", "leaks_future")

STREAM_METRICS = {
    "rows_received": Metric("counter", "Rows in accepted batches."),
    "rows_predicted": Metric("counter", "Rows whose prediction was published."),
    "rows_scored": Metric("counter", "Published predictions that were compared with a label."),
    "rows_correct": Metric("counter", "Scored predictions that were right."),
    "rows_expired": Metric("counter", "Rows given up before their labels came, whatever the cause."),
    "rows_dropped": Metric("counter", "Those of the expired rows that were given up at a limit."),
    "dead_letters": Metric(
        "counter", "Messages that could not be used.", ("reason",), tuple(each.value for each in Reason)
    ),
    "rows_repeated": Metric("counter", "Rows that came again in another batch, with the same id and values."),
    "labels": Metric(
        "counter",
        "Labels, by what became of them.",
        ("outcome",),
        ("used", "early", "repeated", "corrected", "defaulted", "unknown"),
    ),
    "batches_repeated": Metric("counter", "Batches that came again unchanged and were ignored."),
    "batches_replaced": Metric("counter", "Waiting batches that came again with other content."),
    "accuracy_ratio": Metric("gauge", "Share of predictions that were right.", ("span",)),
    "baseline_accuracy_ratio": Metric(
        "gauge",
        "Accuracy of the majority and no_change baselines, under the same label delay.",
        ("baseline", "span"),
    ),
    "kappa": Metric(
        "gauge",
        "Share of a baseline's errors avoided: chance is Cohen's kappa, majority kappa-M, no_change kappa-T.",
        ("baseline", "span"),
    ),
    "macro_f1_ratio": Metric("gauge", "Mean F1 over the classes.", ("span",)),
    "balanced_accuracy_ratio": Metric("gauge", "Mean recall over the classes.", ("span",)),
    "average_precision_ratio": Metric(
        "gauge", "How well the positive class's probability ranks rows.", ("span",)
    ),
    "expected_accuracy_ratio": Metric(
        "gauge", "The accuracy to expect of the last batch, before its labels."
    ),
    "class_recall_ratio": Metric("gauge", "Share of a class's rows that were found.", ("class", "span")),
    "class_precision_ratio": Metric(
        "gauge", "Share of a class's predictions that were right.", ("class", "span")
    ),
    "class_labelled_rows": Metric(
        "gauge", "Scored rows with this label: those behind its recall.", ("class", "span")
    ),
    "class_predicted_rows": Metric(
        "gauge", "Scored rows with this prediction: those behind its precision.", ("class", "span")
    ),
    "class_prediction_ratio": Metric(
        "gauge", "A class's share of the predictions, labelled or not.", ("class", "span")
    ),
    "class_pace_ratio": Metric(
        "gauge", "How often a class is predicted, or found, over its usual rate.", ("class", "event")
    ),
    "positive_labelled": Metric("gauge", "1 once the positive class has been a label, else 0.", ("class",)),
    "label_delay_batches": Metric("gauge", "Batches by which the last labels trailed their rows."),
    "label_delay_seconds": Metric("gauge", "Time by which the last labels trailed their rows."),
    "rows_waiting": Metric("gauge", "Rows that wait for labels."),
    "labels_held": Metric("gauge", "Labels that wait for their rows."),
    "labelled_ratio": Metric("gauge", "Share of recent rows that got a label, of those whose turn has come."),
    "labelled_classes": Metric("gauge", "Classes that have been a label."),
    "label_timeout_seconds": Metric("gauge", "The stream's label_timeout, if it has one."),
    "window_rows": Metric("gauge", "Labelled rows in the window."),
    "model_info": Metric("gauge", "The settings in force, as labels. Always 1.", MODEL_LABELS),
    "leaks_future": Metric("gauge", "1 if the stream's figures rest on the normalization full, else 0."),
    "auto_weight_ratio": Metric(
        "gauge", "The leading candidates' shares of the vote, with auto.", ("candidate",)
    ),
    "out_of_range_ratio": Metric(
        "gauge", "Share of a batch's numbers outside the window's range.", ("span",)
    ),
    "column_shift_deviations": Metric(
        "gauge",
        "How far the 3 most shifted columns' means are from the window's, in standard deviations.",
        ("column", "span"),
    ),
    "neighbour_distance_ratio": Metric(
        "gauge", "A batch's mean distance to the nearest neighbour, over its recent level.", ("span",)
    ),
}
"""These all have a `stream` label too."""

SERVICE_METRICS = {
    "input_messages": Metric("counter", "Messages read and committed."),
    "input_bytes": Metric("counter", "Bytes of the values read and committed."),
    "output_bytes": Metric("counter", "Bytes of the values written and committed.", ("topic",)),
    "forwarded_messages": Metric("counter", "Messages passed on to their stream's partition."),
    "topics_replaced": Metric(
        "counter", "Times that the input or the state topic was found deleted and made again.", ("topic",)
    ),
    "option_info": Metric(
        "gauge", "A model option or limit that all workers must share. Always 1.", ("option", "value")
    ),
    "commits": Metric("counter", "Transactions committed."),
    "aborts": Metric("counter", "Transactions that failed, whose work is done again."),
    "consumer_lag_messages": Metric(
        "gauge", "Input not yet handled, on each partition owned.", ("partition",)
    ),
    "processing_seconds": Metric(
        "histogram", "Time to decode a message, run the model and encode the results."
    ),
    "commit_seconds": Metric("histogram", "Time to write and commit a transaction."),
    "latency_seconds": Metric("histogram", "Time from a message's timestamp to the commit of its results."),
    "restore_seconds": Metric("gauge", "How long the last restore took."),
    "restores": Metric("counter", "Restores finished: one follows each rebalance and each abort."),
    "state_bytes": Metric("gauge", "Live bytes of this worker's streams on the state topic."),
    "memory_used_bytes": Metric("gauge", "The part of the memory budget that streams have claimed."),
    "memory_budget_bytes": Metric("gauge", "The memory budget."),
    "streams": Metric("gauge", "Streams held, with or without metrics of their own."),
    "partitions": Metric("gauge", "Partitions owned and restored."),
    "ready": Metric("gauge", "1 when connected and restored, as /readyz says."),
    "last_progress_timestamp_seconds": Metric(
        "gauge", "When the worker last committed or had nothing to do."
    ),
}

SOURCE_METRICS = {
    "source_events": Metric("counter", "Events read and committed.", ("source",)),
    "source_labels": Metric("counter", "Labels read and committed.", ("source",)),
    "source_refusals": Metric("counter", "Records that became dead letters.", ("source", "reason")),
    "source_aborts": Metric("counter", "Transactions that failed, whose work is done again.", ("source",)),
    "source_lag_records": Metric(
        "gauge", "Records not yet read, on each partition owned.", ("source", "topic", "partition")
    ),
    "source_watermark_age_seconds": Metric(
        "gauge", "How far the time that every partition has been read to is behind the present.", ("source",)
    ),
    "source_ready": Metric(
        "gauge", "1 while it reads, and 0 while it waits or joins its group.", ("source",)
    ),
    "source_field_absent": Metric(
        "gauge", "1 for a field in the config file that no record has had.", ("source", "field")
    ),
}
