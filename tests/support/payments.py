"""A month of card payments as a user's topics would hold them: events, and chargebacks for the frauds."""

import numpy as np
import orjson
import pyarrow.parquet

WEEK = 7 * 86_400
STREAM = {"label_timeout": "7d", "default_label": "ok"}


class Payments:
    def __init__(self, data_dir, rows=None):
        table = pyarrow.parquet.read_table(data_dir / "payments.parquet").slice(0, rows)
        self.features = [name for name in table.column_names[4:] if name != "tx_fraud"]
        ids, customers = (table[name].to_pylist() for name in ("transaction_id", "customer_id"))
        times = table["tx_datetime"].to_numpy().astype("datetime64[s]").astype(np.int64)
        is_fraud = table["tx_fraud"].to_numpy() == 1
        self.truth = {
            id: "fraud" if fraud else "ok" for id, fraud in zip(ids, is_fraud.tolist(), strict=True)
        }
        self.end = int(times[-1])
        self.events = [
            _record(customer, {"event_id": id, "created": time, **row}, time)
            for id, customer, time, row in zip(
                ids, customers, times.tolist(), table.select(self.features).to_pylist(), strict=True
            )
        ]
        due = times[is_fraud] + np.random.default_rng(0).integers(0, WEEK, is_fraud.sum())
        frauds = sorted(zip(due.tolist(), np.array(ids)[is_fraud].tolist(), strict=True))
        self.chargebacks = [_record(id, {"payment_id": id}, time) for time, id in frauds]

    def source(self, events, chargebacks, output):
        labels = {"topic": chargebacks, "id": "payment_id", "value": "fraud"}
        table = {"topic": events, "id": "event_id", "features": self.features, "output": output}
        return table | {"time": "created", "time_format": "s", "labels": labels}

    def later_events(self):
        """Two events that come after every payment's deadline."""
        time = self.end + WEEK + 1
        event = {"created": time, self.features[0]: 1}
        return [_record("later", event | {"event_id": -number}, time) for number in (1, 2)]


def _record(key, value, seconds):
    return {"key": str(key).encode(), "value": orjson.dumps(value), "timestamp": seconds * 1000}
