# A name and an address for each merger and each member of etcd, which outlast its pod.
apiVersion: v1
kind: Service
metadata: {name: gradbus-merger-0}
spec:
  selector: {statefulset.kubernetes.io/pod-name: gradbus-merger-0}
  publishNotReadyAddresses: true
  ports: [{name: requests, port: 7700}, {name: events, port: 7701}, {name: http, port: 7780}]
---
apiVersion: v1
kind: Service
metadata: {name: gradbus-merger-1}
spec:
  selector: {statefulset.kubernetes.io/pod-name: gradbus-merger-1}
  publishNotReadyAddresses: true
  ports: [{name: requests, port: 7700}, {name: events, port: 7701}, {name: http, port: 7780}]
---
apiVersion: v1
kind: Service
metadata: {name: gradbus-etcd-0}
spec:
  selector: {statefulset.kubernetes.io/pod-name: gradbus-etcd-0}
  publishNotReadyAddresses: true
  ports: [{name: clients, port: 2379}, {name: peers, port: 2380}]
---
apiVersion: v1
kind: Service
metadata: {name: gradbus-etcd-1}
spec:
  selector: {statefulset.kubernetes.io/pod-name: gradbus-etcd-1}
  publishNotReadyAddresses: true
  ports: [{name: clients, port: 2379}, {name: peers, port: 2380}]
---
apiVersion: v1
kind: Service
metadata: {name: gradbus-etcd-2}
spec:
  selector: {statefulset.kubernetes.io/pod-name: gradbus-etcd-2}
  publishNotReadyAddresses: true
  ports: [{name: clients, port: 2379}, {name: peers, port: 2380}]
