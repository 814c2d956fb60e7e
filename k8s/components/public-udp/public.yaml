# Clients reach each host and relay at its node's own address. Pod Security allows host ports only
# at the level `privileged`. They are all that these pods need beyond `restricted`.
apiVersion: v1
kind: Namespace
metadata:
  name: hushnet
  labels:
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: restricted
---
apiVersion: v1
kind: Service
metadata:
  name: join
  # The default load balancer of EKS has no UDP. Other clouds ignore this.
  annotations: {service.beta.kubernetes.io/aws-load-balancer-type: nlb}
spec:
  type: LoadBalancer
  # The limits for each address need the client's own.
  externalTrafficPolicy: Local
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: relay
automountServiceAccountToken: true
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: area
spec:
  template:
    spec:
      containers:
        - name: hushnet
          ports:
            - {containerPort: 4872, hostPort: 4872, protocol: UDP}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: relay
spec:
  template:
    spec:
      containers:
        - name: hushnet
          ports:
            - {containerPort: 4873, hostPort: 4873, protocol: UDP}
