apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hushnet
resources:
  - job.yaml
images:
  - {name: hushnet, newName: hushnet, newTag: "local"}
# For each pod. A server takes 1,024 connections from one address, at 64 a second.
configMapGenerator:
  - name: loadtest
    literals:
      - PLAYERS=2
      - WATCHERS=1000
      - RAMP=30s
      - SECONDS=300
      # If the event has tickets, add its ticket key to the secret `loadtest`, and set:
      # - HUSHNET_SIGNING_KEY=/etc/hushnet/ticket-key
