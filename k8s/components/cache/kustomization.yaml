# Puts Varnish between the Ingress and the relays, for the feed. Pages then watch by segments.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - cache.yaml
configMapGenerator:
  - name: cache
    files: [default.vcl]
  - name: settings
    behavior: merge
    literals:
      - HUSHNET_CDN=https://HOST
patches:
  - target: {kind: Ingress, name: web}
    patch: |
      - op: add
        path: /spec/rules/0/http/paths/0
        value: {path: /feed, pathType: Prefix, backend: {service: {name: cache, port: {number: 8080}}}}
replacements:
  - source: {kind: Ingress, name: web, fieldPath: spec.rules.0.host}
    targets:
      - select: {kind: ConfigMap, name: settings}
        fieldPaths: [data.HUSHNET_CDN]
        options: {delimiter: /, index: 2}
