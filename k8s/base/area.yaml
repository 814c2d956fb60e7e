# Hosts keep nothing of their own: the Leases say who has which shard, and storage has the journals.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: area
spec:
  replicas: 3
  minReadySeconds: 10
  # Each host needs a node of its own in production, so a surge would need a spare one.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: area}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: area}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      serviceAccountName: area
      # The drain gets 25 s of this.
      terminationGracePeriodSeconds: 40
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: area}
      containers:
        - name: hushnet
          image: hushnet
          args:
            - area
            - --listen=0.0.0.0:4872
            - --advertise-internal=$(POD_IP):4872
            - --http=0.0.0.0:4872
            - --metrics=0.0.0.0:9090
            - --key=/etc/hushnet/key
            - --kubernetes=https://kubernetes.default.svc
          envFrom:
            - configMapRef: {name: settings}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: HUSHNET_ADVERTISE
              value: $(POD_IP):4872
            - name: HUSHNET_POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: game, containerPort: 4872, protocol: UDP}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /etc/hushnet, readOnly: true}
      volumes:
        - name: secrets
          secret:
            secretName: hushnet
            defaultMode: 0440
            items: [{key: key, path: key}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: area
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: area}
