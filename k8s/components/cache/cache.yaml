apiVersion: apps/v1
kind: Deployment
metadata:
  name: cache
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: cache}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: cache}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: cache}
      containers:
        - name: varnish
          image: varnish:7
          command: [varnishd]
          args:
            - -F
            - -n/var/lib/varnish
            - -f/etc/varnish/default.vcl
            - -a0.0.0.0:8080
            - -Tnone
            - -smalloc,512m
            # Each watcher holds a thread while a segment streams. There are two pools.
            - -pthread_pool_max=10000
            - -pthread_pool_min=500
            - -pthread_queue_limit=10000
            - -ptimeout_idle=75
            # All who wait for a segment get it at once, and not in waves.
            - -prush_exponent=10000
            # Most of a request's log records are left out, to save time. Remove this to use varnishncsa.
            - -pvsl_mask=-ReqHeader,-RespHeader,-ReqUnset,-RespUnset,-Timestamp,-VCL_call,-VCL_return,-ReqAcct,-ReqURL,-Hit,-Filters,-RespProtocol,-RespStatus,-RespReason,-ReqProtocol,-ReqMethod,-ReqStart
            # For vcl_init.
            - -pvcc_allow_inline_c=on
          ports:
            - {name: web, containerPort: 8080}
          readinessProbe:
            tcpSocket: {port: web}
          lifecycle:
            preStop: {sleep: {seconds: 10}}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/varnish, readOnly: true}
            - {name: work, mountPath: /var/lib/varnish}
      volumes:
        - {name: config, configMap: {name: cache}}
        - {name: work, emptyDir: {medium: Memory}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cache
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: cache}
---
apiVersion: v1
kind: Service
metadata:
  name: cache
spec:
  selector: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: cache}
  ports:
    - {name: web, port: 8080}
