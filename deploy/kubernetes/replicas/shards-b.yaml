# The second copy of each shard. ../kustomization.yaml fills in the rest from ../shards.yaml.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gradbus-shard-b
  labels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: shard, gradbus/copy: b}
spec:
  serviceName: gradbus-shard
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: shard, gradbus/copy: b}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: shard, gradbus/copy: b}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7780"}
