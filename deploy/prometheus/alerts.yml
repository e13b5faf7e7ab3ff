# The thresholds are starting points. Check an edit with `promtool test rules alerts.test.yml`.
groups:
  - name: crossrank-service
    rules:
      - alert: CrossrankDown
        expr: up{job="crossrank"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"

      - alert: CrossrankHasNoModel
        # A server without a model has no crossrank_model_info, so the queue gauge stands in as 0.
        expr: |
          (
            count by (instance) (crossrank_model_info)
            or 0 * sum by (instance) (crossrank_queue_candidates)
          ) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is waiting for a first version"

      - alert: CrossrankFailing
        expr: |
          sum(rate(crossrank_requests_total{status=~"500|503"}[5m]))
          / sum(rate(crossrank_requests_total[5m])) > 0.001
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get 500 or 503"

      - alert: CrossrankOverloaded
        expr: |
          sum(rate(crossrank_requests_total{status=~"429|499|504"}[5m]))
          / sum(rate(crossrank_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are shed, late or abandoned"

      - alert: CrossrankSlow
        expr: |
          histogram_quantile(
            0.99, sum by (le) (rate(crossrank_request_duration_seconds_bucket[5m]))
          ) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "p99 latency is {{ $value | humanizeDuration }}"

      - alert: CrossrankBadRequests
        expr: |
          sum(rate(crossrank_requests_total{status=~"400|401|408|413|422|431"}[5m]))
          / sum(rate(crossrank_requests_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are refused as the client's fault"

  - name: crossrank-model
    rules:
      - alert: CrossrankBucketOutOfReach
        expr: max by (instance) (crossrank_buckets_failing) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach a bucket; its log has the cause"

      - alert: CrossrankVersionRefused
        expr: sum by (instance) (increase(crossrank_model_loads_total{outcome="failure"}[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused a version; its log has the cause"

      - alert: CrossrankCatalogueRefused
        expr: sum by (instance) (increase(crossrank_catalog_loads_total{outcome="failure"}[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused a catalogue; its log has the cause"

      - alert: CrossrankVersionsDiffer
        expr: count(count by (version) (crossrank_model_info{role="live"})) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} versions are live at once"

      # What is normal differs by model and by feature, so these three compare with the last day.
      - alert: CrossrankUnknownValuesRose
        expr: |
          sum by (feature) (rate(crossrank_feature_unknown_total[10m]))
          / scalar(sum(rate(crossrank_candidates_total[10m])))
          - sum by (feature) (rate(crossrank_feature_unknown_total[1d]))
          / scalar(sum(rate(crossrank_candidates_total[1d]))) > 0.2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.feature }} is unknown far more often than over the last day"

      - alert: CrossrankMissingValuesRose
        expr: |
          sum by (feature) (rate(crossrank_feature_missing_total[10m]))
          / scalar(sum(rate(crossrank_candidates_total[10m])))
          - sum by (feature) (rate(crossrank_feature_missing_total[1d]))
          / scalar(sum(rate(crossrank_candidates_total[1d]))) > 0.2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.feature }} is missing far more often than over the last day"

      - alert: CrossrankScoresShifted
        # 0.4 is a factor of 1.5, up or down.
        expr: |
          abs(ln(
            (sum(rate(crossrank_probability_sum[10m])) / sum(rate(crossrank_probability_count[10m])))
            / (sum(rate(crossrank_probability_sum[1d])) / sum(rate(crossrank_probability_count[1d])))
          )) > 0.4
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The mean probability is far from that of the last day"

      - alert: CrossrankMiscalibrated
        # 0.2 is a factor of 1.22. The margin of five standard errors keeps a few clicks quiet.
        expr: |
          abs(ln(
            (sum by (version, label) (increase(crossrank_predicted_clicks_total[1h])) + 1)
            / (sum by (version, label) (increase(crossrank_observed_clicks_total[1h])) + 1)
          )) - 5 / sqrt(
            sum by (version, label) (increase(crossrank_predicted_clicks_total[1h]))
            + sum by (version, label) (increase(crossrank_observed_clicks_total[1h])) + 1
          ) > 0.2
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.version }} predicts far more or fewer of {{ $labels.label }} than come"

      - alert: CrossrankFeedbackLate
        expr: max by (instance) (crossrank_feedback_lag_seconds) > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has had no recent impression, so its counts are going stale"

      - alert: CrossrankFeedbackFailing
        expr: |
          sum(rate(crossrank_feedback_requests_total{outcome!="stored"}[5m]))
          / sum(rate(crossrank_feedback_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Events are being refused, or cannot be stored

      - alert: CrossrankCountsFull
        expr: max by (instance) (crossrank_counts_keys / crossrank_counts_limit_keys) > 0.9
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} is dropping its most decayed keys; see --counts-memory-mb"
