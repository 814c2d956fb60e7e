apiVersion: apps/v1
kind: Deployment
metadata:
  name: relay
spec:
  minReadySeconds: 10
  # A new relay is ready before an old one drains, so an upgrade never reduces the room for watchers.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: relay}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: relay}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      serviceAccountName: relay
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
                  matchLabels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: relay}
      containers:
        - name: hushnet
          image: hushnet
          args:
            - relay
            - --listen=0.0.0.0:4873
            - --advertise-internal=$(POD_IP):4873
            - --http=0.0.0.0:4873
            - --metrics=0.0.0.0:9090
            - --key=/etc/hushnet/key
          envFrom:
            - configMapRef: {name: settings}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: HUSHNET_ADVERTISE
              value: $(POD_IP):4873
          ports:
            - {name: game, containerPort: 4873, protocol: UDP}
            - {name: web, containerPort: 4873, protocol: TCP}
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
          # It answers until the Ingress has stopped sending it requests.
          lifecycle:
            preStop: {sleep: {seconds: 10}}
          resources:
            requests: {cpu: 500m, memory: 768Mi}
            limits: {memory: 1536Mi}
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
  name: relay
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: relay}
---
# Where browsers arrive. Any relay serves the page and the feed, and takes any WebSocket.
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: relay}
  ports:
    - {name: web, port: 4873}
---
# A relay's CPU is flat from 1,000 watchers on, so it scales by its audience. That takes an adapter
# for the custom metrics API. Without one it stays at the minimum.
# It adds a relay at 10% above the target. Three relays then have 23,100 watchers, who fit on two.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: relay
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: relay}
  minReplicas: 3
  maxReplicas: 32
  metrics:
    - type: Pods
      pods:
        metric: {name: hushnet_watchers}
        target: {type: AverageValue, averageValue: "7000"}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 60}]
