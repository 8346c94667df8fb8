# Where the example in train.yaml finds its corpus and leaves its model. Workers don't mount it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gradbus-work
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
