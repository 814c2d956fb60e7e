apiVersion: apps/v1
kind: Deployment
metadata:
  name: area
spec:
  template:
    spec:
      # A host and its standby are never on one node, and in different zones if they can be.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: area}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: area}
      containers:
        - name: hushnet
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: s3}
            - secretRef: {name: webhook, optional: true}
