# Decides which merger leads. It holds one small record, and none of your data.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gradbus-etcd
  labels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: etcd}
spec:
  serviceName: gradbus-etcd
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: etcd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: etcd}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "2381"}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: etcd}
      shareProcessNamespace: true
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: etcd
          image: gradbus
          command: [etcd-member]
          env:
            - name: NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: GRADBUS_ETCD
              valueFrom: {configMapKeyRef: {name: gradbus, key: etcd}}
            - {name: GRADBUS_ETCD_CERT, value: /etcd-key/etcd.pem}
            - {name: GRADBUS_ETCD_KEY, value: /etcd-key/etcd.key}
          ports:
            - {name: clients, containerPort: 2379}
            - {name: peers, containerPort: 2380}
            - {name: http, containerPort: 2381}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 1
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: etcd-key, mountPath: /etcd-key, readOnly: true}
      volumes:
        - name: etcd-key
          secret: {secretName: gradbus-etcd, defaultMode: 288} # 0440
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
