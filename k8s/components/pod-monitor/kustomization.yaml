# For the Prometheus Operator, which ignores the pods' annotations.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - pod-monitor.yaml
