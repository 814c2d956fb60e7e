apiVersion: v1
kind: ServiceAccount
metadata:
  name: loadtest
automountServiceAccountToken: false
---
apiVersion: batch/v1
kind: Job
metadata:
  name: loadtest
spec:
  completions: 4
  parallelism: 4
  completionMode: Indexed
  # One pod's failure is a finding, and no reason to end the others.
  backoffLimitPerIndex: 0
  template:
    metadata:
      labels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: loadtest}
    spec:
      serviceAccountName: loadtest
      restartPolicy: Never
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: hushnet, app.kubernetes.io/component: loadtest}
      containers:
        - name: hushnet
          image: hushnet
          args:
            - loadtest
            - $(URL)
            - --players=$(PLAYERS)
            - --watchers=$(WATCHERS)
            - --ramp=$(RAMP)
            - --seconds=$(SECONDS)
            - --json
          envFrom:
            - configMapRef: {name: loadtest}
          env:
            - name: URL
              valueFrom: {secretKeyRef: {name: loadtest, key: url}}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /etc/hushnet, readOnly: true}
      volumes:
        - name: secrets
          secret: {secretName: loadtest, defaultMode: 0440}
