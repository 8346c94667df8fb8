# Adds a second copy of every shard and of the merger, each on another node than the first.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources: [shards-b.yaml, etcd.yaml, services.yaml, budgets.yaml]

configMapGenerator:
  - name: gradbus
    behavior: merge
    literals:
      - merger=tcp://gradbus-merger-0:7700,tcp://gradbus-merger-1:7700
      - etcd=https://gradbus-etcd-0:2379,https://gradbus-etcd-1:2379,https://gradbus-etcd-2:2379

generatorOptions:
  disableNameSuffixHash: true

patches:
  - path: shards-patch.yaml
  - path: merger-patch.yaml
  # A StatefulSet's own update heeds no disruption budget, so ../roll replaces the pods.
  - target: {kind: StatefulSet}
    patch: |
      - {op: add, path: /spec/updateStrategy, value: {type: OnDelete, rollingUpdate: null}}
