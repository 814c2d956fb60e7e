# For private nodes behind an Ingress. Clients need tickets, and journals go to S3.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hushnet
resources:
  - ../../base
  - ingress.yaml
# Yours: the image, the bucket, the region, the proxies, and the name in ingress.yaml.
images:
  - {name: hushnet, newName: registry.example.org/hushnet, newTag: "0.1.0"}
configMapGenerator:
  - name: settings
    behavior: merge
    literals:
      - HUSHNET_STORAGE=s3://hushnet/event
      - AWS_REGION=us-east-1
      # Where the Ingress connects from. These are the private networks, and Google's load balancers.
      - HUSHNET_TRUSTED_PROXY=10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,100.64.0.0/10,35.191.0.0/16,130.211.0.0/22
      - HUSHNET_NO_WEBTRANSPORT=true
      - HUSHNET_TICKET_KEYS=/etc/hushnet/ticket-keys
      - HUSHNET_KUBERNETES=https://kubernetes.default.svc
patches:
  - path: area.yaml
  - target: {name: directory|area|relay, kind: StatefulSet|Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/volumes/0/secret/items/-
        value: {key: ticket-keys, path: ticket-keys}
