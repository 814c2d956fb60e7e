apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: servers
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: hushnet}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [directory, area, relay]}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - {port: game, protocol: UDP}
        - {port: web}
    # Label the namespace of Prometheus, and of any tool that uses the admin API.
    - from:
        - namespaceSelector:
            matchLabels: {hushnet/operator: "true"}
      ports:
        - {port: metrics}
        - {port: admin}
  egress:
    - to:
        - podSelector: {}
    # DNS, the Kubernetes API, S3 and the webhook.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53}
        - {port: 443}
        - {port: 6443}
