# For nodes with public addresses. Clients need tickets, and journals go to S3.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hushnet
resources:
  - ../../base
  - nodes.yaml
# Yours: the image, the bucket and the region.
images:
  - {name: hushnet, newName: registry.example.org/hushnet, newTag: "0.1.0"}
configMapGenerator:
  - name: settings
    behavior: merge
    literals:
      - HUSHNET_STORAGE=s3://hushnet/event
      - AWS_REGION=us-east-1
      - HUSHNET_TICKET_KEYS=/etc/hushnet/ticket-keys
      - HUSHNET_KUBERNETES=https://kubernetes.default.svc
patches:
  - path: public.yaml
  - path: area.yaml
  - target: {name: area|relay, kind: Deployment}
    patch: |
      - op: test
        path: /spec/template/spec/containers/0/env/1/name
        value: HUSHNET_ADVERTISE
      - op: replace
        path: /spec/template/spec/containers/0/env/1
        value: {name: HUSHNET_ADVERTISE_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
  - target: {name: directory|area|relay, kind: StatefulSet|Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/volumes/0/secret/items/-
        value: {key: ticket-keys, path: ticket-keys}
