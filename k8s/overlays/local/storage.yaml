# All hosts share it, which works because they are on one node.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: storage
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
