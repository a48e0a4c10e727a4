# Prometheus loads this file as it is. The chart makes a PrometheusRule of it, for the release's own job.
# Everything about a stream is aggregated over the workers, so that it survives the stream's moves.
groups:
  - name: driftknn-model
    rules:
      - alert: DriftknnAccuracyDrop
        # With 500 rows on each side, a fall of 0.1 is over three standard errors.
        expr: |
          sum by (job, stream) (increase(driftknn_rows_correct_total{job="driftknn"}[1h] offset 10m))
            / (sum by (job, stream) (increase(driftknn_rows_scored_total{job="driftknn"}[1h] offset 10m)) >= 500)
          - sum by (job, stream) (increase(driftknn_rows_correct_total{job="driftknn"}[10m]))
            / (sum by (job, stream) (increase(driftknn_rows_scored_total{job="driftknn"}[10m])) >= 500)
          > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Accuracy on {{ $labels.stream }} is {{ printf "%.2f" $value }} below the hour before.'
          runbook_url: docs/monitoring.md#driftknnaccuracydrop

      - alert: DriftknnWorseThanBaseline
        expr: |
          avg_over_time((
            max by (job, stream) (driftknn_baseline_accuracy_ratio{job="driftknn", span="recent"})
            - max by (job, stream) (driftknn_accuracy_ratio{job="driftknn", span="recent"})
          )[10m:30s]) > 0.02
          and sum by (job, stream) (increase(driftknn_rows_scored_total{job="driftknn"}[6h])) >= 500
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'A baseline beats the model on {{ $labels.stream }} by {{ printf "%.2f" $value }}.'
          runbook_url: docs/monitoring.md#driftknnworsethanbaseline

      - alert: DriftknnClassNotFound
        # The worker takes the pace over enough rows for the class's frequency, so one limit suits every class.
        # A class that has been gone for a week is taken to have ended, unless it is the positive class.
        expr: |
          max by (job, stream, class) (driftknn_class_pace_ratio{job="driftknn", event="found"}) < 0.25
          unless (
            max by (job, stream, class) (driftknn_class_pace_ratio{job="driftknn", event="found"} offset 7d) < 0.01
            unless max by (job, stream, class) (driftknn_positive_labelled{job="driftknn"})
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.stream }} finds the class {{ $labels.class }} under a quarter as often as usual.'
          runbook_url: docs/monitoring.md#driftknnclassnotfound

      - alert: DriftknnClassNotPredicted
        expr: |
          max by (job, stream, class) (driftknn_class_pace_ratio{job="driftknn", event="predicted"}) < 0.25
          unless (
            max by (job, stream, class) (driftknn_class_pace_ratio{job="driftknn", event="predicted"} offset 7d) < 0.01
            unless max by (job, stream, class) (driftknn_positive_labelled{job="driftknn"})
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.stream }} predicts the class {{ $labels.class }} under a quarter as often as usual.'
          runbook_url: docs/monitoring.md#driftknnclassnotpredicted

      - alert: DriftknnPositiveUnknown
        expr: |
          max by (job, stream, class) (driftknn_positive_labelled{job="driftknn"}) == 0
          and on (job, stream) max by (job, stream) (driftknn_labelled_classes{job="driftknn"}) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'No label of {{ $labels.stream }} has been its positive class, {{ $labels.class }}.'
          runbook_url: docs/monitoring.md#driftknnpositiveunknown

      - alert: DriftknnRangeDrift
        # Each signal is held against the stream's usual peak, once that rests on 15 minutes.
        # The second finds one column among hundreds.
        expr: |
          (
            max by (job, stream) (max_over_time(driftknn_out_of_range_ratio{job="driftknn", span="peak"}[5m]))
            > 0.02 + 2 * quantile_over_time(0.9,
                max by (job, stream) (driftknn_out_of_range_ratio{job="driftknn", span="peak"})[3h:1m] offset 5m)
            or
            max by (job, stream) (max_over_time(driftknn_column_shift_deviations{job="driftknn", span="peak"}[5m]))
            > 1 + 2 * quantile_over_time(0.9,
                max by (job, stream) (driftknn_column_shift_deviations{job="driftknn", span="peak"})[3h:1m] offset 5m)
          )
          and count_over_time(
            max by (job, stream) (driftknn_out_of_range_ratio{job="driftknn", span="peak"})[3h:1m] offset 5m) >= 15
        labels: {severity: info}
        annotations:
          summary: >-
            The range of {{ $labels.stream }} has jumped
            {{- range printf `topk(1, max_over_time(driftknn_column_shift_deviations{job=%q, stream=%q, span="peak"}[5m]))`
            $labels.job $labels.stream | query }}, most in the column {{ .Labels.column }}{{ end }}.
          runbook_url: docs/monitoring.md#driftknnrangedrift

      - alert: DriftknnLabelsStopped
        # A stream with a label_timeout expects late or rare labels. It is judged once its rows time out.
        expr: |
          (
            sum by (job, stream) (increase(driftknn_rows_received_total{job="driftknn"}[15m])) > 0
            unless sum by (job, stream) (increase(driftknn_rows_scored_total{job="driftknn"}[15m])) > 0
            unless max by (job, stream) (last_over_time(driftknn_label_timeout_seconds{job="driftknn"}[15m]))
          ) or (
            sum by (job, stream) (increase(driftknn_rows_expired_total{job="driftknn"}[6h]))
              + sum by (job, stream) (increase(driftknn_labels_total{job="driftknn", outcome="defaulted"}[6h])) >= 5000
            unless sum by (job, stream) (increase(driftknn_labels_total{job="driftknn", outcome="used"}[6h])) > 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.stream }} still gets rows, but no labels.'
          runbook_url: docs/monitoring.md#driftknnlabelsstopped

      - alert: DriftknnOneClassLabelled
        expr: |
          max by (job, stream) (driftknn_labelled_classes{job="driftknn"}) == 1
          and max by (job, stream) (driftknn_window_rows{job="driftknn"}) >= 20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Every label of {{ $labels.stream }} has had the same class, so it predicts no other.'
          runbook_url: docs/monitoring.md#driftknnoneclasslabelled

      - alert: DriftknnFewRowsLabelled
        expr: max by (job, stream) (driftknn_labelled_ratio{job="driftknn"}) < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Only {{ humanizePercentage $value }} of the rows of {{ $labels.stream }} get a label.'
          runbook_url: docs/monitoring.md#driftknnfewrowslabelled

      - alert: DriftknnRowsExpiring
        expr: sum by (job, stream) (increase(driftknn_rows_dropped_total{job="driftknn"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: 'Rows of {{ $labels.stream }} are given up before their labels come.'
          runbook_url: docs/monitoring.md#driftknnrowsexpiring

      - alert: DriftknnBatchesReplaced
        # A stream's first replacements may come before its first scrape, where no increase shows.
        expr: |
          sum by (job, stream) (
            driftknn_batches_replaced_total{job="driftknn"} > 0
              unless last_over_time(driftknn_batches_replaced_total{job="driftknn"}[1d] offset 15m)
            or increase(driftknn_batches_replaced_total{job="driftknn"}[15m]) > 0
          )
        labels: {severity: warning}
        annotations:
          summary: 'Waiting batches of {{ $labels.stream }} were replaced by others with the same ids.'
          runbook_url: docs/monitoring.md#driftknnbatchesreplaced

  - name: driftknn-service
    rules:
      - alert: DriftknnLagGrowing
        # A message may be one row or 100,000, so the lag is weighed against 30 s of work.
        expr: |
          avg_over_time(sum by (job) (driftknn_consumer_lag_messages{job="driftknn"})[5m:30s])
            > 10 + 30 * sum by (job) (rate(driftknn_input_messages_total{job="driftknn"}[5m]))
          and deriv(sum by (job) (driftknn_consumer_lag_messages{job="driftknn"})[10m:30s]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The workers are {{ printf "%.0f" $value }} messages behind, and falling further.'
          runbook_url: docs/monitoring.md#driftknnlaggrowing

      - alert: DriftknnDeadLetters
        # A new worker's first dead letters may come before its first scrape, where no increase shows.
        expr: |
          sum by (job, stream, reason) (
            driftknn_dead_letters_total{job="driftknn"} > 0
              unless last_over_time(driftknn_dead_letters_total{job="driftknn"}[1d] offset 15m)
            or increase(driftknn_dead_letters_total{job="driftknn"}[15m]) > 0
          )
        labels: {severity: warning}
        annotations:
          summary: 'Messages of the stream {{ $labels.stream }} were refused with the reason {{ $labels.reason }}.'
          runbook_url: docs/monitoring.md#driftknndeadletters

      - alert: DriftknnTopicReplaced
        # As above, a worker may count this before its first scrape.
        expr: |
          sum by (job, topic) (
            driftknn_topics_replaced_total{job="driftknn"} > 0
              unless last_over_time(driftknn_topics_replaced_total{job="driftknn"}[1d] offset 15m)
            or increase(driftknn_topics_replaced_total{job="driftknn"}[15m]) > 0
          )
        labels: {severity: warning}
        annotations:
          summary: 'The topic {{ $labels.topic }} was deleted and made again.'
          runbook_url: docs/monitoring.md#driftknntopicreplaced

      - alert: DriftknnOptionsDiffer
        # One alert for each value that some workers have and others lack. The wait lets a rollout pass.
        expr: |
          count by (job, option, value) (driftknn_option_info{job="driftknn"})
            < on (job) group_left count by (job) (driftknn_option_info{job="driftknn", option="distance"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Only some workers have {{ $labels.option }} = {{ $labels.value }}, so streams change as they move.'
          runbook_url: docs/monitoring.md#driftknnoptionsdiffer

      - alert: DriftknnMemoryNearlyFull
        # New streams are refused once windows have claimed 0.75 of the budget.
        expr: driftknn_memory_used_bytes{job="driftknn"} / driftknn_memory_budget_bytes{job="driftknn"} > 0.7
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The worker {{ $labels.instance }} has used {{ humanizePercentage $value }} of its memory budget.'
          runbook_url: docs/monitoring.md#driftknnmemorynearlyfull

      - alert: DriftknnWorkerStalled
        expr: time() - driftknn_last_progress_timestamp_seconds{job="driftknn"} > 180
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'The worker {{ $labels.instance }} has made no progress for {{ humanizeDuration $value }}.'
          runbook_url: docs/monitoring.md#driftknnworkerstalled

      - alert: DriftknnWorkerDown
        # Over 2 minutes in 5, so that a worker that keeps crashing counts although it answers now and then.
        expr: count_over_time((up{job="driftknn"} == 0)[5m:15s]) > 8 and up{job="driftknn"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'The worker {{ $labels.instance }} does not answer.'
          runbook_url: docs/monitoring.md#driftknnworkerdown

      - alert: DriftknnNoWorkerReady
        expr: max by (job) (driftknn_ready{job="driftknn"}) == 0 or absent(driftknn_ready{job="driftknn"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No worker is ready, so nothing is predicted.
          runbook_url: docs/monitoring.md#driftknnnoworkerready

  - name: driftknn-sources
    rules:
      - alert: DriftknnSourceWaiting
        # One worker that waits may hold partitions back, so any is enough.
        expr: min by (job, source) (driftknn_source_ready{job="driftknn"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'The source {{ $labels.source }} is not reading its topics.'
          runbook_url: docs/monitoring.md#driftknnsourcewaiting

      - alert: DriftknnSourceLagGrowing
        expr: |
          avg_over_time(sum by (job, source) (driftknn_source_lag_records{job="driftknn"})[5m:30s])
            > 1000 + 30 * sum by (job, source) (rate(driftknn_source_events_total{job="driftknn"}[5m]))
          and deriv(sum by (job, source) (driftknn_source_lag_records{job="driftknn"})[10m:30s]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The source {{ $labels.source }} is {{ printf "%.0f" $value }} records behind, and falling further.'
          runbook_url: docs/monitoring.md#driftknnsourcelaggrowing

      - alert: DriftknnSourceRefusing
        expr: |
          sum by (job, source) (increase(driftknn_source_refusals_total{job="driftknn"}[10m]))
            > 10 + 0.01 * sum by (job, source) (increase(driftknn_source_events_total{job="driftknn"}[10m]))
        labels: {severity: warning}
        annotations:
          summary: 'The source {{ $labels.source }} refuses more than one record in a hundred.'
          runbook_url: docs/monitoring.md#driftknnsourcerefusing

      - alert: DriftknnSourceFieldAbsent
        expr: max by (job, source, field) (driftknn_source_field_absent{job="driftknn"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'No record of the source {{ $labels.source }} has had the field {{ $labels.field }}.'
          runbook_url: docs/monitoring.md#driftknnsourcefieldabsent
