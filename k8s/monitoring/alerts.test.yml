# For `promtool test rules`. The series have the labels that Prometheus gives a pod of the manifests.
rule_files: [alerts.yml]
evaluation_interval: 30s
tests:
  - interval: 30s
    input_series:
      - {series: 'up{job="pods", instance="pod:9090", app_kubernetes_io_name="hushnet"}', values: 0x20}
    alert_rule_test:
      - alertname: HushnetNodeDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: pods, instance: "pod:9090", app_kubernetes_io_name: hushnet, severity: critical}
            exp_annotations: {summary: "pod:9090 does not answer."}
  - interval: 30s
    input_series:
      - {series: 'hushnet_ready{job="pods", instance="pod:9090", app_kubernetes_io_name="hushnet"}', values: 0x20}
    alert_rule_test:
      - alertname: HushnetNodeNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: pods, instance: "pod:9090", app_kubernetes_io_name: hushnet, severity: warning}
            exp_annotations: {summary: "pod:9090 is sent no clients."}
  - interval: 30s
    input_series:
      - {series: 'hushnet_areas_failed{job="pods", instance="pod:9090", app_kubernetes_io_name="hushnet"}', values: 1x20}
    alert_rule_test:
      - alertname: HushnetAreaFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: pods, instance: "pod:9090", app_kubernetes_io_name: hushnet, severity: critical}
            exp_annotations: {summary: "An area on pod:9090 has stopped."}
  - interval: 30s
    input_series:
      - {series: 'hushnet_seal_lag_seconds{job="pods", instance="pod:9090", app_kubernetes_io_name="hushnet"}', values: 3x20}
    alert_rule_test:
      - alertname: HushnetSealsLagging
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: pods, instance: "pod:9090", app_kubernetes_io_name: hushnet, severity: critical}
            exp_annotations: {summary: "Seals on pod:9090 are over 2 s behind, so players stand still."}
  - interval: 30s
    input_series:
      - {series: 'hushnet_players_lagging{job="pods", instance="pod:9090", app_kubernetes_io_name="hushnet"}', values: 3x20}
      - {series: 'hushnet_players{job="pods", instance="pod:9090", app_kubernetes_io_name="hushnet"}', values: 4x20}
    alert_rule_test:
      - alertname: HushnetPlayersLagging
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: pods, instance: "pod:9090", app_kubernetes_io_name: hushnet, severity: warning}
            exp_annotations: {summary: "Most players on pod:9090 are late."}
  - interval: 30s
    input_series:
      - {series: 'hushnet_watchers{job="pods", instance="pod:9090", app_kubernetes_io_name="hushnet"}', values: 11000x20}
      - {series: 'hushnet_watcher_capacity{job="pods", instance="pod:9090", app_kubernetes_io_name="hushnet"}', values: 12000x20}
    alert_rule_test:
      - alertname: HushnetAudienceNearCapacity
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: pods, instance: "pod:9090", app_kubernetes_io_name: hushnet, severity: warning}
            exp_annotations: {summary: "pod:9090 is over 90% full."}
  - interval: 30s
    input_series:
      - {series: 'hushnet_flush_interval_seconds{job="pods", instance="pod:9090", app_kubernetes_io_name="hushnet"}', values: 3x20}
    alert_rule_test:
      - alertname: HushnetFeedSlow
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: pods, instance: "pod:9090", app_kubernetes_io_name: hushnet, severity: warning}
            exp_annotations: {summary: "Watchers on pod:9090 get a write less than every 2 s."}
  - interval: 30s
    input_series:
      - {series: 'hushnet_events_total{job="pods", instance="pod:9090", app_kubernetes_io_name="hushnet", kind="desync"}', values: 0+5x20}
    alert_rule_test:
      - alertname: HushnetDesyncs
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: pods, instance: "pod:9090", app_kubernetes_io_name: hushnet, severity: warning, kind: desync}
            exp_annotations: {summary: "Clients on pod:9090 report other hashes than the host has."}
  - interval: 30s
    input_series:
      - {series: 'hushnet_events_total{job="pods", instance="pod:9090", app_kubernetes_io_name="hushnet", kind="refused"}', values: 0+600x20}
    alert_rule_test:
      - alertname: HushnetRefusals
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: pods, instance: "pod:9090", app_kubernetes_io_name: hushnet, severity: warning, kind: refused}
            exp_annotations: {summary: "pod:9090 turns away over 10 links a second."}
  - interval: 30s
    input_series:
      - {series: 'hushnet_shards_exposed{job="pods", instance="pod:9090", app_kubernetes_io_name="hushnet"}', values: 1x20}
    alert_rule_test:
      - alertname: HushnetNoStandby
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: pods, instance: "pod:9090", app_kubernetes_io_name: hushnet, severity: warning}
            exp_annotations: {summary: "pod:9090 hosts shards that have no standby."}
  - interval: 30s
    input_series:
      - {series: 'hushnet_events_total{job="pods", instance="pod:9090", app_kubernetes_io_name="hushnet", kind="outage"}', values: 0+1x20}
    alert_rule_test:
      - alertname: HushnetOutage
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: pods, instance: "pod:9090", app_kubernetes_io_name: hushnet, severity: critical, kind: outage}
            exp_annotations: {summary: "pod:9090 cannot use its storage or the Kubernetes API."}
  - interval: 30s
    input_series:
      - {series: 'hushnet_events_total{job="pods", instance="pod:9090", app_kubernetes_io_name="hushnet", kind="revived"}', values: 1x20}
    alert_rule_test:
      - alertname: HushnetTicksLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: pods, instance: "pod:9090", app_kubernetes_io_name: hushnet, severity: critical, kind: revived}
            exp_annotations: {summary: "An area on pod:9090 has gone on from storage, and may have lost ticks."}
  - interval: 30s
    input_series:
      - {series: 'hushnet_reports_unacknowledged{job="pods", instance="pod:9090", app_kubernetes_io_name="hushnet"}', values: 1x20}
    alert_rule_test:
      - alertname: HushnetReportBacklog
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: pods, instance: "pod:9090", app_kubernetes_io_name: hushnet, severity: warning}
            exp_annotations: {summary: "The backend is not acknowledging the reports on pod:9090."}
