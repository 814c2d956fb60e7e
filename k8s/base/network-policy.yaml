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
  # Ports are given by number, because some policy controllers drop a rule with a named port.
  ingress:
    - ports:
        - {port: 4870, protocol: UDP}
        - {port: 4872, protocol: UDP}
        - {port: 4873, protocol: UDP}
        - {port: 4873}
    # Label the namespace of Prometheus, and of any tool that uses the admin API.
    - from:
        - namespaceSelector:
            matchLabels: {hushnet/operator: "true"}
      ports:
        - {port: 9090}
        - {port: 4871}
  egress:
    - to:
        - podSelector: {}
    # DNS, the Kubernetes API, S3, the webhook, the ticket keys and OTLP.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53}
        - {port: 443}
        - {port: 6443}
        - {port: 4317}
        - {port: 4318}
    # The agent of EKS Pod Identity.
    - to:
        - ipBlock: {cidr: 169.254.170.23/32}
      ports:
        - {port: 80}
