# In each test all is well at first, and then one thing goes wrong.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a server stops, and another has no model
    interval: 1m
    input_series:
      - { series: 'up{job="crossrank", instance="a"}', values: 1x10 0x10 }
      - { series: 'up{job="another", instance="z"}', values: 0x20 }
      - { series: 'crossrank_queue_candidates{instance="b"}', values: 7x20 }
      - { series: 'crossrank_model_info{instance="b", role="live", version="1"}', values: 1x10 stale }
    alert_rule_test:
      - { eval_time: 12m, alertname: CrossrankDown }
      - { eval_time: 12m, alertname: CrossrankHasNoModel }
      - eval_time: 14m
        alertname: CrossrankDown
        exp_alerts:
          - exp_labels: { severity: critical, job: crossrank, instance: a }
            exp_annotations: { summary: a does not answer scrapes }
      - eval_time: 14m
        alertname: CrossrankHasNoModel
        exp_alerts:
          - exp_labels: { severity: critical, instance: b }
            exp_annotations: { summary: b is waiting for a first version }

  - name: requests fail, are shed, and are malformed
    interval: 1m
    input_series:
      - { series: 'crossrank_requests_total{status="200"}', values: 0+9850x20 197000+8300x20 }
      - { series: 'crossrank_requests_total{status="500"}', values: 0x20 0+200x20 }
      - { series: 'crossrank_requests_total{status="429"}', values: 0+50x20 1000+500x20 }
      - { series: 'crossrank_requests_total{status="422"}', values: 0+100x20 2000+1000x20 }
    alert_rule_test:
      - { eval_time: 20m, alertname: CrossrankFailing }
      - { eval_time: 20m, alertname: CrossrankOverloaded }
      - { eval_time: 20m, alertname: CrossrankBadRequests }
      - eval_time: 40m
        alertname: CrossrankFailing
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: 2% of requests get 500 or 503 }
      - eval_time: 40m
        alertname: CrossrankOverloaded
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "5% of requests are shed, late or abandoned" }
      - eval_time: 40m
        alertname: CrossrankBadRequests
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "10% of requests are refused as the client's fault" }

  - name: a tenth of the answers become slow
    interval: 1m
    input_series:
      - series: 'crossrank_request_duration_seconds_bucket{le="0.05"}'
        values: 0+100x20 2090+90x20
      - { series: 'crossrank_request_duration_seconds_bucket{le="0.1"}', values: 0+100x41 }
      - { series: 'crossrank_request_duration_seconds_bucket{le="+Inf"}', values: 0+100x41 }
    alert_rule_test:
      - { eval_time: 20m, alertname: CrossrankSlow }
      - eval_time: 40m
        alertname: CrossrankSlow
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: p99 latency is 95ms }

  - name: one server refuses an update that another takes
    interval: 1m
    input_series:
      - { series: 'crossrank_model_loads_total{instance="a", outcome="failure"}', values: 0x10 1x20 }
      - { series: 'crossrank_model_loads_total{instance="b", outcome="success"}', values: 1x10 2x20 }
      - series: 'crossrank_catalog_loads_total{instance="a", outcome="failure"}'
        values: 0x10 1x20
      - { series: 'crossrank_model_info{instance="a", role="live", version="1"}', values: 1x30 }
      - { series: 'crossrank_model_info{instance="b", role="live", version="1"}', values: 1x10 stale }
      - { series: 'crossrank_model_info{instance="b", role="live", version="2"}', values: _x11 1x19 }
      - { series: 'crossrank_model_info{instance="a", role="canary", version="3"}', values: 1x30 }
      - { series: 'crossrank_buckets_failing{instance="a"}', values: 0x10 1x20 }
    alert_rule_test:
      - { eval_time: 14m, alertname: CrossrankBucketOutOfReach }
      - eval_time: 17m
        alertname: CrossrankBucketOutOfReach
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: a cannot reach a bucket; its log has the cause }
      - { eval_time: 10m, alertname: CrossrankVersionRefused }
      - { eval_time: 10m, alertname: CrossrankCatalogueRefused }
      - { eval_time: 15m, alertname: CrossrankVersionsDiffer }
      - eval_time: 12m
        alertname: CrossrankVersionRefused
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: a refused a version; its log has the cause }
      - eval_time: 12m
        alertname: CrossrankCatalogueRefused
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: a refused a catalogue; its log has the cause }
      - eval_time: 25m
        alertname: CrossrankVersionsDiffer
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: 2 versions are live at once }

  - name: the inputs and the scores drift; a feature that was always sparse is no news
    interval: 1m
    input_series:
      - { series: crossrank_candidates_total, values: 0+100x161 }
      - { series: 'crossrank_feature_unknown_total{feature="ad"}', values: 0+5x120 660+60x40 }
      - { series: 'crossrank_feature_unknown_total{feature="user"}', values: 0+80x161 }
      - { series: 'crossrank_feature_missing_total{feature="price"}', values: 0x120 100+100x40 }
      - { series: 'crossrank_feature_missing_total{feature="tags"}', values: 0+90x161 }
      - { series: crossrank_probability_count, values: 0+100x161 }
      - { series: crossrank_probability_sum, values: 0+4x120 481+1x40 }
    alert_rule_test:
      - { eval_time: 120m, alertname: CrossrankUnknownValuesRose }
      - { eval_time: 120m, alertname: CrossrankMissingValuesRose }
      - { eval_time: 120m, alertname: CrossrankScoresShifted }
      - eval_time: 150m
        alertname: CrossrankUnknownValuesRose
        exp_alerts:
          - exp_labels: { severity: warning, feature: ad }
            exp_annotations: { summary: ad is unknown far more often than over the last day }
      - eval_time: 150m
        alertname: CrossrankMissingValuesRose
        exp_alerts:
          - exp_labels: { severity: warning, feature: price }
            exp_annotations: { summary: price is missing far more often than over the last day }
      - eval_time: 150m
        alertname: CrossrankScoresShifted
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: The mean probability is far from that of the last day }

  - name: feedback goes wrong; a label with few clicks is no news
    interval: 1m
    input_series:
      - { series: 'crossrank_predicted_clicks_total{version="v", label="click"}', values: 0+100x240 }
      - { series: 'crossrank_observed_clicks_total{version="v", label="click"}', values: 0+95x120 11450+50x120 }
      - { series: 'crossrank_predicted_clicks_total{version="v", label="buy"}', values: 0+0.05x240 }
      - { series: 'crossrank_observed_clicks_total{version="v", label="buy"}', values: 0x240 }
      - { series: 'crossrank_feedback_lag_seconds{instance="a"}', values: 5x120 60+60x120 }
      - { series: 'crossrank_feedback_requests_total{outcome="stored"}', values: 0+100x240 }
      - { series: 'crossrank_feedback_requests_total{outcome="failed"}', values: 0x120 5+5x120 }
      - { series: 'crossrank_counts_keys{instance="a"}', values: 50x120 99x120 }
      - { series: 'crossrank_counts_limit_keys{instance="a"}', values: 100x240 }
    alert_rule_test:
      - { eval_time: 120m, alertname: CrossrankMiscalibrated }
      - { eval_time: 120m, alertname: CrossrankFeedbackLate }
      - { eval_time: 120m, alertname: CrossrankFeedbackFailing }
      - { eval_time: 120m, alertname: CrossrankCountsFull }
      - eval_time: 220m
        alertname: CrossrankMiscalibrated
        exp_alerts:
          - exp_labels: { severity: warning, version: v, label: click }
            exp_annotations: { summary: v predicts far more or fewer of click than come }
      - eval_time: 220m
        alertname: CrossrankFeedbackLate
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a has had no recent impression, so its counts are going stale" }
      - eval_time: 220m
        alertname: CrossrankFeedbackFailing
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Events are being refused, or cannot be stored" }
      - eval_time: 220m
        alertname: CrossrankCountsFull
        exp_alerts:
          - exp_labels: { severity: info, instance: a }
            exp_annotations: { summary: a is dropping its most decayed keys; see --counts-memory-mb }
