# A pod reads its node's external address, which the downward API does not give.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hushnet-nodes
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hushnet-nodes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hushnet-nodes}
subjects:
  - {kind: ServiceAccount, name: area, namespace: hushnet}
  - {kind: ServiceAccount, name: relay, namespace: hushnet}
