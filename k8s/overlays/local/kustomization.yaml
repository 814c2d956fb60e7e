# For a cluster of one node. Anybody in the cluster may join, and nobody outside it can.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hushnet
resources:
  - ../../base
  - storage.yaml
images:
  - {name: hushnet, newName: hushnet, newTag: "local"}
configMapGenerator:
  - name: settings
    behavior: merge
    literals:
      - HUSHNET_OPEN_TO_ALL=true
      - HUSHNET_STORAGE=/var/lib/hushnet
      # All relays share the one node, and the load test too.
      - HUSHNET_WRITES_PER_SECOND=2000
patches:
  - target: {kind: Deployment, name: area}
    patch: |
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: storage, persistentVolumeClaim: {claimName: storage}}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: storage, mountPath: /var/lib/hushnet}
  - target: {name: directory|area|relay, kind: StatefulSet|Deployment}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/resources/requests
        value: {cpu: 50m, memory: 64Mi}
