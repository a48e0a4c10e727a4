from prometheus_client import CollectorRegistry, Histogram

from driftknn.service.monitoring import histogram


def test_it_gives_the_samples_of_the_librarys_histogram():
    commits = [[], [0.001, 0.0, 7200.0], [0.25], [0.5, 0.5, 60.0, 0.00100001]]
    ours = histogram.SecondsHistogram("seconds", "text")
    theirs = Histogram("seconds", "text", buckets=histogram._SECONDS, registry=CollectorRegistry())
    for seconds in commits:
        ours.observe(seconds)
        for value in seconds:
            theirs.observe(value)
    found, expected = (
        {
            (sample.name, sample.labels.get("le")): round(sample.value, 6)
            for sample in next(iter(each.collect())).samples
        }
        for each in (ours, theirs)
    )
    expected.pop(("seconds_created", None), None)
    assert found == expected
