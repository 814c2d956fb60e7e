apiVersion: v1
kind: Namespace
metadata:
  name: hushnet
  labels:
    pod-security.kubernetes.io/enforce: restricted
