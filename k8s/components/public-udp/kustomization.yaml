# Lets native clients and WebTransport reach hosts and relays at their nodes' public addresses.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - nodes.yaml
configMapGenerator:
  - name: settings
    behavior: merge
    literals:
      - HUSHNET_NO_WEBTRANSPORT=false
patches:
  - path: public.yaml
  - target: {name: area|relay, kind: Deployment}
    patch: |
      - op: test
        path: /spec/template/spec/containers/0/env/1/name
        value: HUSHNET_ADVERTISE
      - op: replace
        path: /spec/template/spec/containers/0/env/1
        value: {name: HUSHNET_ADVERTISE_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
      - op: add
        path: /spec/template/spec/nodeSelector
        value: {hushnet/public: "true"}
