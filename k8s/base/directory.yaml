# Each directory has a name of its own, because hosts and relays register with all of them.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: directory
spec:
  replicas: 2
  serviceName: directory
  podManagementPolicy: Parallel
  # Hosts and relays find a new one only once DNS has forgotten the old, which takes up to 30 s.
  minReadySeconds: 45
  selector:
    matchLabels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: directory}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: directory}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      serviceAccountName: directory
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
                  matchLabels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: directory}
      containers:
        - name: hushnet
          image: hushnet
          args:
            - directory
            - --listen=0.0.0.0:4870
            - --advertise-internal=$(POD_IP):4870
            - --http=0.0.0.0:4870
            - --metrics=0.0.0.0:9090
            - --key=/etc/hushnet/key
            - --admin=0.0.0.0:4871
          envFrom:
            - configMapRef: {name: settings}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: HUSHNET_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: hushnet, key: admin-token}}
          ports:
            - {name: game, containerPort: 4870, protocol: UDP}
            - {name: metrics, containerPort: 9090}
            - {name: admin, containerPort: 4871}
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
          # It answers until the load balancer has stopped sending it clients.
          lifecycle:
            preStop: {sleep: {seconds: 10}}
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 1Gi}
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
  name: directory
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: directory}
---
apiVersion: v1
kind: Service
metadata:
  name: directory
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: directory}
  ports:
    - {name: game, port: 4870, protocol: UDP}
    - {name: admin, port: 4871}
---
# The address in the join URL. A native client stays here for one hello, and is sent on to a pod's own address.
apiVersion: v1
kind: Service
metadata:
  name: join
spec:
  selector: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: directory}
  ports:
    - {name: game, port: 4870, protocol: UDP}
