apiVersion: apps/v1
kind: StatefulSet
metadata: {name: gradbus-merger}
spec:
  replicas: 2
  template:
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: merger}
      containers:
        - name: merger
          command: [merger-copy]
          env:
            - name: COPY
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - {name: GRADBUS_ADVERTISE, value: "tcp://gradbus-merger-$(COPY):7700"}
            - {name: GRADBUS_REPLICAS, value: "2"}
            - name: GRADBUS_MERGER
              valueFrom: {configMapKeyRef: {name: gradbus, key: merger}}
            - name: GRADBUS_ETCD
              valueFrom: {configMapKeyRef: {name: gradbus, key: etcd}}
            - {name: GRADBUS_ETCD_CA, value: /etcd-key/etcd.pem}
            - {name: GRADBUS_ETCD_CERT, value: /etcd-key/etcd.pem}
            - {name: GRADBUS_ETCD_KEY, value: /etcd-key/etcd.key}
            - name: NAMESPACE
            - {name: GRADBUS_ADVERTISE_PUBLISH, value: "tcp://gradbus-merger-$(COPY).$(NAMESPACE).svc:7701"}
          volumeMounts:
            - {name: etcd-key, mountPath: /etcd-key, readOnly: true}
      volumes:
        - name: etcd-key
          secret: {secretName: gradbus-etcd, defaultMode: 288} # 0440
