# Prometheus alert rules. docs/runbook.md has an entry for each.
groups:
  - name: hushnet
    rules:
      - alert: HushnetNodeDown
        # A pod's job can have any name, but it has the label from the manifests.
        expr: (up{app_kubernetes_io_name="hushnet"} or up{job=~".*hushnet.*"}) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: HushnetNodeNotReady
        expr: hushnet_ready == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is sent no clients."
      - alert: HushnetAreaFailed
        expr: hushnet_areas_failed > 0
        for: 0s
        labels: {severity: critical}
        annotations:
          summary: "An area on {{ $labels.instance }} has stopped."
      - alert: HushnetSealsLagging
        expr: hushnet_seal_lag_seconds > 2
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "Seals on {{ $labels.instance }} are over 2 s behind, so players stand still."
      - alert: HushnetPlayersLagging
        expr: hushnet_players_lagging > hushnet_players / 2 and hushnet_players > 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Most players on {{ $labels.instance }} are late."
      - alert: HushnetAudienceNearCapacity
        expr: hushnet_watchers > 0.9 * hushnet_watcher_capacity
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is over 90% full."
      - alert: HushnetFeedSlow
        expr: hushnet_flush_interval_seconds > 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Watchers on {{ $labels.instance }} get a write less than every 2 s."
      - alert: HushnetDesyncs
        expr: increase(hushnet_events_total{kind="desync"}[5m]) > 10
        for: 0s
        labels: {severity: warning}
        annotations:
          summary: "Clients on {{ $labels.instance }} report other hashes than the host has."
      - alert: HushnetRefusals
        expr: rate(hushnet_events_total{kind="refused"}[1m]) > 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns away over 10 links a second."
      - alert: HushnetNoStandby
        expr: hushnet_shards_exposed > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} hosts shards that have no standby."
      - alert: HushnetOutage
        expr: increase(hushnet_events_total{kind="outage"}[1m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use its storage or the Kubernetes API."
      - alert: HushnetTicksLost
        # A new pod can revive an area before its first scrape, and `increase` does not see that.
        expr: >-
          increase(hushnet_events_total{kind="revived"}[10m]) > 0 or
          (hushnet_events_total{kind="revived"} > 0 unless hushnet_events_total{kind="revived"} offset 10m)
        for: 0s
        labels: {severity: critical}
        annotations:
          summary: "An area on {{ $labels.instance }} has gone on from storage, and may have lost ticks."
      - alert: HushnetReportBacklog
        expr: hushnet_reports_unacknowledged > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The backend is not acknowledging the reports on {{ $labels.instance }}."
