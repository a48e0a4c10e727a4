# promtool test rules deploy/prometheus/rules.test.yml
# Samples are a minute apart. `a+bxN` is a, then N more that rise by b; `_` is no sample.
rule_files: [../helm/driftknn/rules.yml]

tests:
  - name: accuracy falls after an hour
    interval: 1m
    input_series:
      - {series: 'driftknn_rows_scored_total{job="driftknn", instance="a", stream="falls"}', values: 0+1000x180}
      - {series: 'driftknn_rows_correct_total{job="driftknn", instance="a", stream="falls"}', values: 0+900x70 63600+600x110}
      # As great a fall, on too few rows to tell.
      - {series: 'driftknn_rows_scored_total{job="driftknn", instance="a", stream="thin"}', values: 0+10x180}
      - {series: 'driftknn_rows_correct_total{job="driftknn", instance="a", stream="thin"}', values: 0+9x70 636+6x110}
      # As accurate on its second worker as on its first.
      - {series: 'driftknn_rows_scored_total{job="driftknn", instance="a", stream="moves"}', values: 0+1000x75 75000x105}
      - {series: 'driftknn_rows_correct_total{job="driftknn", instance="a", stream="moves"}', values: 0+600x75 45000x105}
      - {series: 'driftknn_rows_scored_total{job="driftknn", instance="b", stream="moves"}', values: _x75 0+1000x105}
      - {series: 'driftknn_rows_correct_total{job="driftknn", instance="b", stream="moves"}', values: _x75 0+600x105}
    alert_rule_test:
      - {alertname: DriftknnAccuracyDrop, eval_time: 70m}
      - alertname: DriftknnAccuracyDrop
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: driftknn, stream: falls, severity: warning}
            exp_annotations:
              summary: Accuracy on falls is 0.30 below the hour before.
              runbook_url: docs/monitoring.md#driftknnaccuracydrop
      - {alertname: DriftknnAccuracyDrop, eval_time: 150m}

  - name: a baseline overtakes the model, and a restore interrupts the gauges
    interval: 1m
    input_series:
      - {series: 'driftknn_rows_scored_total{job="driftknn", stream="worse"}', values: 0+1000x60}
      - {series: 'driftknn_accuracy_ratio{job="driftknn", stream="worse", span="recent"}', values: 0.9x20 0.7x15 stale 0.7x30}
      - {series: 'driftknn_baseline_accuracy_ratio{job="driftknn", stream="worse", span="recent", baseline="majority"}', values: 0.6x60}
      - {series: 'driftknn_baseline_accuracy_ratio{job="driftknn", stream="worse", span="recent", baseline="no_change"}', values: 0.8x60}
      - {series: 'driftknn_rows_scored_total{job="driftknn", stream="level"}', values: 0+1000x60}
      - {series: 'driftknn_accuracy_ratio{job="driftknn", stream="level", span="recent"}', values: 0.79x60}
      - {series: 'driftknn_baseline_accuracy_ratio{job="driftknn", stream="level", span="recent", baseline="majority"}', values: 0.8x60}
      - {series: 'driftknn_rows_scored_total{job="driftknn", stream="idle"}', values: 9000x60}
      - {series: 'driftknn_accuracy_ratio{job="driftknn", stream="idle", span="recent"}', values: 0.5x60}
      - {series: 'driftknn_baseline_accuracy_ratio{job="driftknn", stream="idle", span="recent", baseline="majority"}', values: 0.8x60}
    alert_rule_test:
      - {alertname: DriftknnWorseThanBaseline, eval_time: 20m}
      - alertname: DriftknnWorseThanBaseline
        eval_time: 45m
        exp_alerts:
          - exp_labels: {job: driftknn, stream: worse, severity: warning}
            exp_annotations:
              summary: A baseline beats the model on worse by 0.10.
              runbook_url: docs/monitoring.md#driftknnworsethanbaseline

  - name: ranges jump twice in an hour, beside a stream that is always out of range
    interval: 1m
    input_series:
      - {series: 'driftknn_out_of_range_ratio{job="driftknn", stream="a \"b\"", span="peak"}', values: 0.004x59 0.3 0.004x28 0.3 0.004x30}
      - {series: 'driftknn_column_shift_deviations{job="driftknn", stream="a \"b\"", span="peak", column="f1"}', values: 0.1x59 0.9 0.1x28 0.9 0.1x30}
      - {series: 'driftknn_column_shift_deviations{job="driftknn", stream="a \"b\"", span="peak", column="f2"}', values: 0.15x120}
      # One column of 200 hardly moves the share.
      - {series: 'driftknn_out_of_range_ratio{job="driftknn", stream="wide", span="peak"}', values: 0.002x59 0.007 0.002x60}
      - {series: 'driftknn_column_shift_deviations{job="driftknn", stream="wide", span="peak", column="c7"}', values: 0.2x59 2.2 0.2x60}
      - {series: 'driftknn_out_of_range_ratio{job="driftknn", stream="trend", span="peak"}', values: 0.14x59 0.22 0.14x60}
      - {series: 'driftknn_column_shift_deviations{job="driftknn", stream="trend", span="peak", column="day"}', values: 4x59 8 4x60}
      # Its first minute was calmer than is usual for it.
      - {series: 'driftknn_out_of_range_ratio{job="driftknn", stream="young", span="peak"}', values: 0.002 0.3x120}
    alert_rule_test:
      - {alertname: DriftknnRangeDrift, eval_time: 5m}
      - {alertname: DriftknnRangeDrift, eval_time: 20m}
      - {alertname: DriftknnRangeDrift, eval_time: 59m}
      - alertname: DriftknnRangeDrift
        eval_time: 60m
        exp_alerts:
          - &jumped
            exp_labels: {job: driftknn, stream: a "b", severity: info}
            exp_annotations:
              summary: The range of a "b" has jumped, most in the column f1.
              runbook_url: docs/monitoring.md#driftknnrangedrift
          - exp_labels: {job: driftknn, stream: wide, severity: info}
            exp_annotations:
              summary: The range of wide has jumped, most in the column c7.
              runbook_url: docs/monitoring.md#driftknnrangedrift
      - {alertname: DriftknnRangeDrift, eval_time: 70m}
      - {alertname: DriftknnRangeDrift, eval_time: 92m, exp_alerts: [*jumped]}

  - name: labels stop, and then rows expire
    interval: 1m
    input_series:
      - {series: 'driftknn_rows_received_total{job="driftknn", stream="starved"}', values: 0+1000x80}
      - {series: 'driftknn_rows_scored_total{job="driftknn", stream="starved"}', values: 0+1000x20 20000x60}
      - {series: 'driftknn_rows_dropped_total{job="driftknn", stream="starved"}', values: 0x60 0+1000x20}
      # Rows and labels end together.
      - {series: 'driftknn_rows_received_total{job="driftknn", stream="ended"}', values: 0+1000x20 20000x60}
      - {series: 'driftknn_rows_scored_total{job="driftknn", stream="ended"}', values: 0+1000x19 19000x60}
    alert_rule_test:
      - {alertname: DriftknnLabelsStopped, eval_time: 45m}
      - alertname: DriftknnLabelsStopped
        eval_time: 52m
        exp_alerts:
          - exp_labels: {job: driftknn, stream: starved, severity: warning}
            exp_annotations:
              summary: starved still gets rows, but no labels.
              runbook_url: docs/monitoring.md#driftknnlabelsstopped
      - {alertname: DriftknnRowsExpiring, eval_time: 60m}
      - alertname: DriftknnRowsExpiring
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: driftknn, stream: starved, severity: warning}
            exp_annotations:
              summary: Rows of starved are given up before their labels come.
              runbook_url: docs/monitoring.md#driftknnrowsexpiring

  - name: with a default label, rows wait for two hours, and then one stream gets rare labels and one gets none
    interval: 1m
    input_series:
      - {series: 'driftknn_rows_received_total{job="driftknn", stream="rare"}', values: 0+1000x150}
      - {series: 'driftknn_label_timeout_seconds{job="driftknn", stream="rare"}', values: 7200x150}
      - {series: 'driftknn_rows_expired_total{job="driftknn", stream="rare"}', values: 0x150}
      - {series: 'driftknn_labels_total{job="driftknn", stream="rare", outcome="defaulted"}', values: 0x120 0+1000x29}
      - {series: 'driftknn_labels_total{job="driftknn", stream="rare", outcome="used"}', values: 0x60 1x89}
      - {series: 'driftknn_rows_received_total{job="driftknn", stream="none"}', values: 0+1000x150}
      - {series: 'driftknn_label_timeout_seconds{job="driftknn", stream="none"}', values: 7200x150}
      - {series: 'driftknn_rows_expired_total{job="driftknn", stream="none"}', values: 0x150}
      - {series: 'driftknn_labels_total{job="driftknn", stream="none", outcome="defaulted"}', values: 0x120 0+1000x29}
      - {series: 'driftknn_labels_total{job="driftknn", stream="none", outcome="used"}', values: 0x150}
    alert_rule_test:
      - {alertname: DriftknnLabelsStopped, eval_time: 115m}
      - alertname: DriftknnLabelsStopped
        eval_time: 145m
        exp_alerts:
          - exp_labels: {job: driftknn, stream: none, severity: warning}
            exp_annotations:
              summary: none still gets rows, but no labels.
              runbook_url: docs/monitoring.md#driftknnlabelsstopped

  - name: labels come for frauds alone, until a default label is set
    interval: 1m
    input_series:
      - {series: 'driftknn_labelled_classes{job="driftknn", stream="payments"}', values: 1x30 2x30}
      - {series: 'driftknn_window_rows{job="driftknn", stream="payments"}', values: 80x60}
      - {series: 'driftknn_labelled_ratio{job="driftknn", stream="payments"}', values: 0.01x30 0.5x30}
      # A stream that has only just begun.
      - {series: 'driftknn_labelled_classes{job="driftknn", stream="new"}', values: 1x60}
      - {series: 'driftknn_window_rows{job="driftknn", stream="new"}', values: 3x60}
    alert_rule_test:
      - alertname: DriftknnOneClassLabelled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: driftknn, stream: payments, severity: warning}
            exp_annotations:
              summary: Every label of payments has had the same class, so it predicts no other.
              runbook_url: docs/monitoring.md#driftknnoneclasslabelled
      - alertname: DriftknnFewRowsLabelled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: driftknn, stream: payments, severity: warning}
            exp_annotations:
              summary: Only 1% of the rows of payments get a label.
              runbook_url: docs/monitoring.md#driftknnfewrowslabelled
      - {alertname: DriftknnOneClassLabelled, eval_time: 35m}
      - {alertname: DriftknnFewRowsLabelled, eval_time: 35m}

  - name: two streams lose a class, which is the positive class of one of them
    interval: 5m
    input_series:
      - {series: 'driftknn_class_pace_ratio{job="driftknn", stream="payments", class="fraud", event="found"}', values: 1 0.5x10 0x10}
      - {series: 'driftknn_class_pace_ratio{job="driftknn", stream="payments", class="fraud", event="predicted"}', values: 1 0.5x10 0x10}
      - {series: 'driftknn_class_pace_ratio{job="driftknn", stream="shop", class="winter", event="found"}', values: 1 0.5x10 0x10}
      - {series: 'driftknn_class_pace_ratio{job="driftknn", stream="shop", class="winter", event="predicted"}', values: 1 0.5x10 0x10}
      - {series: 'driftknn_positive_labelled{job="driftknn", stream="payments", class="fraud"}', values: 1x22}
    alert_rule_test:
      - {alertname: DriftknnClassNotFound, eval_time: 55m}
      - alertname: DriftknnClassNotFound
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: driftknn, stream: payments, class: fraud, severity: warning}
            exp_annotations:
              summary: payments finds the class fraud under a quarter as often as usual.
              runbook_url: docs/monitoring.md#driftknnclassnotfound
          - exp_labels: {job: driftknn, stream: shop, class: winter, severity: warning}
            exp_annotations:
              summary: shop finds the class winter under a quarter as often as usual.
              runbook_url: docs/monitoring.md#driftknnclassnotfound
      - {alertname: DriftknnClassNotPredicted, eval_time: 55m}
      - alertname: DriftknnClassNotPredicted
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: driftknn, stream: payments, class: fraud, severity: warning}
            exp_annotations:
              summary: payments predicts the class fraud under a quarter as often as usual.
              runbook_url: docs/monitoring.md#driftknnclassnotpredicted
          - exp_labels: {job: driftknn, stream: shop, class: winter, severity: warning}
            exp_annotations:
              summary: shop predicts the class winter under a quarter as often as usual.
              runbook_url: docs/monitoring.md#driftknnclassnotpredicted

  - name: the positive class is misspelt, and another has had only one class so far
    interval: 1m
    input_series:
      - {series: 'driftknn_positive_labelled{job="driftknn", stream="payments", class="frad"}', values: 0x30}
      - {series: 'driftknn_labelled_classes{job="driftknn", stream="payments"}', values: 2x30}
      - {series: 'driftknn_positive_labelled{job="driftknn", stream="new", class="fraud"}', values: 0x30}
      - {series: 'driftknn_labelled_classes{job="driftknn", stream="new"}', values: 1x30}
    alert_rule_test:
      - {alertname: DriftknnPositiveUnknown, eval_time: 10m}
      - alertname: DriftknnPositiveUnknown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: driftknn, stream: payments, class: frad, severity: warning}
            exp_annotations:
              summary: No label of payments has been its positive class, frad.
              runbook_url: docs/monitoring.md#driftknnpositiveunknown

  - name: a producer starts its batch ids again
    interval: 1m
    input_series:
      - {series: 'driftknn_batches_replaced_total{job="driftknn", stream="s"}', values: 0x30 4x30}
    alert_rule_test:
      - {alertname: DriftknnBatchesReplaced, eval_time: 25m}
      - alertname: DriftknnBatchesReplaced
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: driftknn, stream: s, severity: warning}
            exp_annotations:
              summary: Waiting batches of s were replaced by others with the same ids.
              runbook_url: docs/monitoring.md#driftknnbatchesreplaced
      - {alertname: DriftknnBatchesReplaced, eval_time: 55m}

  - name: lag creeps within a second's work, grows, and drains
    interval: 1m
    input_series:
      - {series: 'driftknn_input_messages_total{job="driftknn", instance="a"}', values: 0+60000x90}
      - {series: 'driftknn_consumer_lag_messages{job="driftknn", instance="a", partition="0"}', values: 0+30x30 20000+20000x24 500000-5000x35}
    alert_rule_test:
      - {alertname: DriftknnLagGrowing, eval_time: 30m}
      - alertname: DriftknnLagGrowing
        eval_time: 50m
        exp_alerts:
          - exp_labels: {job: driftknn, severity: warning}
            exp_annotations:
              summary: The workers are 345455 messages behind, and falling further.
              runbook_url: docs/monitoring.md#driftknnlaggrowing
      - {alertname: DriftknnLagGrowing, eval_time: 75m}

  - name: one dead letter on an old worker, and one before a new worker's first scrape
    interval: 1m
    input_series:
      - {series: 'driftknn_dead_letters_total{job="driftknn", instance="a", stream="s", reason="columns"}', values: 0x20 1x80}
      - {series: 'driftknn_dead_letters_total{job="driftknn", instance="b", stream="_other", reason="key"}', values: _x50 1x50}
    alert_rule_test:
      - {alertname: DriftknnDeadLetters, eval_time: 20m}
      - alertname: DriftknnDeadLetters
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: driftknn, stream: s, reason: columns, severity: warning}
            exp_annotations:
              summary: Messages of the stream s were refused with the reason columns.
              runbook_url: docs/monitoring.md#driftknndeadletters
      - alertname: DriftknnDeadLetters
        eval_time: 51m
        exp_alerts:
          - exp_labels: {job: driftknn, stream: _other, reason: key, severity: warning}
            exp_annotations:
              summary: Messages of the stream _other were refused with the reason key.
              runbook_url: docs/monitoring.md#driftknndeadletters
      - {alertname: DriftknnDeadLetters, eval_time: 70m}

  - name: the input is replaced under one worker, and the state before another's first scrape
    interval: 1m
    input_series:
      - {series: 'driftknn_topics_replaced_total{job="driftknn", instance="a", topic="d.input"}', values: 0x30 1x40}
      - {series: 'driftknn_topics_replaced_total{job="driftknn", instance="b", topic="d.state"}', values: _x30 1x40}
    alert_rule_test:
      - {alertname: DriftknnTopicReplaced, eval_time: 25m}
      - alertname: DriftknnTopicReplaced
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: driftknn, topic: d.input, severity: warning}
            exp_annotations:
              summary: The topic d.input was deleted and made again.
              runbook_url: docs/monitoring.md#driftknntopicreplaced
          - exp_labels: {job: driftknn, topic: d.state, severity: warning}
            exp_annotations:
              summary: The topic d.state was deleted and made again.
              runbook_url: docs/monitoring.md#driftknntopicreplaced
      - {alertname: DriftknnTopicReplaced, eval_time: 60m}

  - name: a worker joins with another distance, and with options for a stream that its peer lacks
    interval: 1m
    input_series:
      - {series: 'driftknn_option_info{job="driftknn", instance="a", option="distance", value="canberra"}', values: 1x30}
      - {series: 'driftknn_option_info{job="driftknn", instance="a", option="k", value="3"}', values: 1x30}
      - {series: 'driftknn_option_info{job="driftknn", instance="b", option="distance", value="cosine"}', values: _x10 1x20}
      - {series: 'driftknn_option_info{job="driftknn", instance="b", option="k", value="3"}', values: _x10 1x20}
      - {series: 'driftknn_option_info{job="driftknn", instance="b", option="streams.s.k", value="5"}', values: _x10 1x20}
    alert_rule_test:
      - {alertname: DriftknnOptionsDiffer, eval_time: 13m}
      - alertname: DriftknnOptionsDiffer
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: driftknn, option: distance, value: canberra, severity: warning}
            exp_annotations:
              summary: Only some workers have distance = canberra, so streams change as they move.
              runbook_url: docs/monitoring.md#driftknnoptionsdiffer
          - exp_labels: {job: driftknn, option: distance, value: cosine, severity: warning}
            exp_annotations:
              summary: Only some workers have distance = cosine, so streams change as they move.
              runbook_url: docs/monitoring.md#driftknnoptionsdiffer
          - exp_labels: {job: driftknn, option: streams.s.k, value: "5", severity: warning}
            exp_annotations:
              summary: Only some workers have streams.s.k = 5, so streams change as they move.
              runbook_url: docs/monitoring.md#driftknnoptionsdiffer

  - name: memory fills
    interval: 1m
    input_series:
      - {series: 'driftknn_memory_budget_bytes{job="driftknn", instance="a"}', values: 1000x40}
      - {series: 'driftknn_memory_used_bytes{job="driftknn", instance="a"}', values: 600x20 740x20}
    alert_rule_test:
      - {alertname: DriftknnMemoryNearlyFull, eval_time: 20m}
      - alertname: DriftknnMemoryNearlyFull
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: driftknn, instance: a, severity: warning}
            exp_annotations:
              summary: The worker a has used 74% of its memory budget.
              runbook_url: docs/monitoring.md#driftknnmemorynearlyfull

  - name: a worker answers, but gets nothing done
    interval: 1m
    input_series:
      - {series: 'driftknn_last_progress_timestamp_seconds{job="driftknn", instance="a"}', values: 0+60x10 600x20}
      - {series: 'driftknn_last_progress_timestamp_seconds{job="driftknn", instance="b"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: DriftknnWorkerStalled, eval_time: 12m}
      - alertname: DriftknnWorkerStalled
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: driftknn, instance: a, severity: critical}
            exp_annotations:
              summary: The worker a has made no progress for 7m 0s.
              runbook_url: docs/monitoring.md#driftknnworkerstalled

  - name: workers die, crash again and again, restart once, start slowly, and are scaled away
    interval: 1m
    input_series:
      - {series: 'up{job="driftknn", instance="dead"}', values: 1x10 0x10}
      - {series: 'up{job="driftknn", instance="crashing"}', values: 1x10 0 0 1 0 0 1 0 0 1 0}
      - {series: 'up{job="driftknn", instance="restarted"}', values: 1x14 0 1x5}
      - {series: 'up{job="driftknn", instance="starting"}', values: _x16 0 0 1x5}
      - {series: 'up{job="driftknn", instance="removed"}', values: 1x14 0 stale}
      - {series: 'up{job="other", instance="foreign"}', values: 0x20}
    alert_rule_test:
      - {alertname: DriftknnWorkerDown, eval_time: 11m}
      - alertname: DriftknnWorkerDown
        eval_time: 19m
        exp_alerts:
          - exp_labels: {job: driftknn, instance: dead, severity: warning}
            exp_annotations:
              summary: The worker dead does not answer.
              runbook_url: docs/monitoring.md#driftknnworkerdown
          - exp_labels: {job: driftknn, instance: crashing, severity: warning}
            exp_annotations:
              summary: The worker crashing does not answer.
              runbook_url: docs/monitoring.md#driftknnworkerdown

  - name: one worker vanishes, and the other loses Kafka and then vanishes too
    interval: 1m
    input_series:
      - {series: 'driftknn_ready{job="driftknn", instance="a"}', values: 1x5 stale}
      - {series: 'driftknn_ready{job="driftknn", instance="b"}', values: 1x15 0x10 stale}
    alert_rule_test:
      - {alertname: DriftknnNoWorkerReady, eval_time: 15m}
      - alertname: DriftknnNoWorkerReady
        eval_time: 20m
        exp_alerts:
          - &none
            exp_labels: {job: driftknn, severity: critical}
            exp_annotations:
              summary: No worker is ready, so nothing is predicted.
              runbook_url: docs/monitoring.md#driftknnnoworkerready
      - {alertname: DriftknnNoWorkerReady, eval_time: 28m, exp_alerts: [*none]}

  - name: one source goes wrong after 20 minutes, beside one that works off a backlog
    interval: 1m
    input_series:
      - {series: 'driftknn_source_ready{job="driftknn", instance="a", source="bad"}', values: 1x20 0x40}
      - {series: 'driftknn_source_ready{job="driftknn", instance="b", source="bad"}', values: 1x60}
      - {series: 'driftknn_source_ready{job="driftknn", instance="a", source="good"}', values: 1x25 0 1x34}
      - {series: 'driftknn_source_events_total{job="driftknn", source="bad"}', values: 0+6000x60}
      - {series: 'driftknn_source_events_total{job="driftknn", source="good"}', values: 0+6000x60}
      - {series: 'driftknn_source_lag_records{job="driftknn", source="bad"}', values: 0x19 0+1000x40}
      - {series: 'driftknn_source_lag_records{job="driftknn", source="good"}', values: 900000-5000x60}
      - {series: 'driftknn_source_refusals_total{job="driftknn", source="bad"}', values: 0x20 0+600x40}
      - {series: 'driftknn_source_refusals_total{job="driftknn", source="good"}', values: 0+6x60}
      - {series: 'driftknn_source_field_absent{job="driftknn", source="bad", field="shop.knid"}', values: _x20 1x40}
    alert_rule_test:
      - {alertname: DriftknnSourceWaiting, eval_time: 20m}
      - alertname: DriftknnSourceWaiting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: driftknn, source: bad, severity: critical}
            exp_annotations:
              summary: The source bad is not reading its topics.
              runbook_url: docs/monitoring.md#driftknnsourcewaiting
      - {alertname: DriftknnSourceLagGrowing, eval_time: 30m}
      - alertname: DriftknnSourceLagGrowing
        eval_time: 50m
        exp_alerts:
          - exp_labels: {job: driftknn, source: bad, severity: warning}
            exp_annotations:
              summary: The source bad is 27273 records behind, and falling further.
              runbook_url: docs/monitoring.md#driftknnsourcelaggrowing
      - {alertname: DriftknnSourceRefusing, eval_time: 20m}
      - alertname: DriftknnSourceRefusing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: driftknn, source: bad, severity: warning}
            exp_annotations:
              summary: The source bad refuses more than one record in a hundred.
              runbook_url: docs/monitoring.md#driftknnsourcerefusing
      - {alertname: DriftknnSourceFieldAbsent, eval_time: 30m}
      - alertname: DriftknnSourceFieldAbsent
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: driftknn, source: bad, field: shop.knid, severity: warning}
            exp_annotations:
              summary: No record of the source bad has had the field shop.knid.
              runbook_url: docs/monitoring.md#driftknnsourcefieldabsent
