apiVersion: apps/v1
kind: StatefulSet
metadata: {name: gradbus-shard}
spec:
  template:
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: shard}
              # Only the copies of one shard keep apart.
              matchLabelKeys: [apps.kubernetes.io/pod-index]
      containers:
        - name: shard
          # DNS may give a pod's old address for this long, so it is no use as a primary yet.
          readinessProbe: {initialDelaySeconds: 30}
