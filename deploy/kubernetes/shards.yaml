apiVersion: v1
kind: Service
metadata:
  name: gradbus-shard
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: shard}
  # A shard gives the merger its name before it is ready.
  publishNotReadyAddresses: true
  ports:
    - {name: requests, port: 7710}
    - {name: http, port: 7780}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gradbus-shard
  labels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: shard}
spec:
  serviceName: gradbus-shard
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: shard}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: shard}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7780"}
    spec:
      # For the last snapshot. If it is cut short, the next start replays the journal instead.
      terminationGracePeriodSeconds: 600
      # Process 1 would ignore the signal with which a service aborts itself.
      shareProcessNamespace: true
      # They would be variables named GRADBUS_..., like the flags.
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
        - name: shard
          image: gradbus
          command: [gradbus-shard]
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: GRADBUS_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - name: GRADBUS_MERGER
              valueFrom: {configMapKeyRef: {name: gradbus, key: merger}}
            - {name: GRADBUS_LISTEN, value: "tcp://*:7710"}
            - name: DOMAIN
              valueFrom: {configMapKeyRef: {name: gradbus, key: domain}}
            # While a pod is away its name is unknown. Without the last dot, every client would then
            # try it under each search domain, and ask servers outside the cluster.
            - name: GRADBUS_ADVERTISE
              value: tcp://$(POD).gradbus-shard.$(NAMESPACE).svc.$(DOMAIN).:7710
            - {name: GRADBUS_HTTP, value: "*:7780"}
            - {name: GRADBUS_DATA_DIR, value: /data/shard}
            # Under a third of the limit. The child processes of a snapshot and of a checkpoint may
            # each keep a copy of every page, and Kubernetes kills them and the shard together.
            - {name: GRADBUS_MAX_MEMORY, value: 3584M}
            - {name: GRADBUS_KEYS, value: /keys}
            - {name: GRADBUS_LOG_FORMAT, value: json}
          ports:
            - {name: requests, containerPort: 7710}
            - {name: http, containerPort: 7780}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 11Gi}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 1
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: keys
          secret: {secretName: gradbus-keys, defaultMode: 288} # 0440
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
