apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: hushnet
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: hushnet}
  podTargetLabels: [app.kubernetes.io/name, app.kubernetes.io/component]
  podMetricsEndpoints:
    - {port: metrics, interval: 15s}
