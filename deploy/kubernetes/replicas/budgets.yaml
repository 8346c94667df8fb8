# A copy is ready only while it is in sync, so no eviction takes the last one that is.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: gradbus-shard}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: shard}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: gradbus-merger}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: merger}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: gradbus-etcd}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: etcd}
