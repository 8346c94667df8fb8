# docs/reference/containers.md has the steps. In short, from this folder:
#   gradbus keygen keys && gradbus keygen keys worker && ../image/etcd-keygen keys
#   kubectl apply -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [merger.yaml, shards.yaml, workers.yaml]

# Two copies of every shard and of the merger, which takes three nodes. Without this line, a new
# cluster has one copy of each.
components: [replicas]

# The number of shards. On a running cluster, change it only with ./reshard.
replicas:
  - {name: gradbus-shard, count: 2}

# The image that deploy/Dockerfile builds. If the nodes pull it from a registry, add `newName`.
images:
  - name: gradbus
    newTag: 1.0.0

configMapGenerator:
  - name: gradbus
    literals:
      - domain=cluster.local
      # For clients, as GRADBUS_MERGER.
      - merger=tcp://gradbus-merger:7700
      # Filled in below.
      - shards=0

secretGenerator:
  # The services' key, and the grant of each client that they let in.
  - name: gradbus-keys
    files: [keys/cluster.key, keys/admin.pub, keys/worker.pub]
  # With the services' key, a worker could pose as one of them, and could not be revoked.
  - name: gradbus-worker
    files: [keys/worker.key]
  # For the mergers and their etcd.
  - name: gradbus-etcd
    files: [keys/etcd.pem, keys/etcd.key]
  # For train.yaml and other clients in the cluster.
  - name: gradbus-admin
    files: [keys/admin.key]

generatorOptions:
  disableNameSuffixHash: true

replacements:
  - source: {kind: StatefulSet, name: gradbus-shard, fieldPath: spec.replicas}
    targets:
      - select: {kind: ConfigMap, name: gradbus}
        fieldPaths: [data.shards]
      # The other copies of the shards are like the first, with whatever you patch into it.
      - select: {kind: StatefulSet, labelSelector: gradbus/copy}
        fieldPaths: [spec.replicas]
        options: {create: true}
  - source: {kind: StatefulSet, name: gradbus-shard, fieldPath: spec.template.spec}
    targets:
      - select: {kind: StatefulSet, labelSelector: gradbus/copy}
        fieldPaths: [spec.template.spec]
        options: {create: true}
  - source: {kind: StatefulSet, name: gradbus-shard, fieldPath: spec.volumeClaimTemplates}
    targets:
      - select: {kind: StatefulSet, labelSelector: gradbus/copy}
        fieldPaths: [spec.volumeClaimTemplates]
        options: {create: true}
