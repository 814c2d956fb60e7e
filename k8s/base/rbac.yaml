apiVersion: v1
kind: ServiceAccount
metadata:
  name: directory
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: relay
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: area
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: leases
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: leases
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: leases}
subjects:
  - {kind: ServiceAccount, name: area}
