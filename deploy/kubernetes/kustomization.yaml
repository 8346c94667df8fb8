# docs/kubernetes.md has the steps. In short, from this folder:
#   gradbus keygen keys && kubectl apply -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [merger.yaml, shards.yaml, workers.yaml]

images:
  - name: gradbus
    newName: registry.example/gradbus
    newTag: 0.1.0

secretGenerator:
  # The services' key, and the grant of each client that they let in.
  - name: gradbus-keys
    files: [keys/cluster.key, keys/admin.pub]
  # For train.yaml and other clients in the cluster.
  - name: gradbus-admin
    files: [keys/admin.key]

generatorOptions:
  disableNameSuffixHash: true
