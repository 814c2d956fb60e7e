apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hushnet
resources:
  - namespace.yaml
  - rbac.yaml
  - network-policy.yaml
  - directory.yaml
  - area.yaml
  - relay.yaml
# A flag that is not in a pod's arguments can be set here, as HUSHNET_ and its name. A change restarts
# the pods in turn.
configMapGenerator:
  - name: settings
    literals:
      - HUSHNET_DIRECTORY=directory-0.directory:4870,directory-1.directory:4870
      - HUSHNET_LOG_FORMAT=json
      - HUSHNET_MAX_WATCHERS=12000
