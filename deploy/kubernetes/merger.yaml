apiVersion: v1
kind: Service
metadata:
  name: gradbus-merger
spec:
  selector: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: merger}
  # The merger is ready once its shards are there, and they must reach it for that.
  publishNotReadyAddresses: true
  ports:
    - {name: requests, port: 7700}
    - {name: events, port: 7701}
    - {name: http, port: 7780}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gradbus-merger
  labels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: merger}
spec:
  serviceName: gradbus-merger
  replicas: 1
  # Otherwise a merger that is not ready, as while a shard is away, would never be updated.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: merger}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: merger}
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
        - name: merger
          image: gradbus
          command: [gradbus-merger]
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: GRADBUS_SHARDS
              valueFrom: {configMapKeyRef: {name: gradbus, key: shards}}
            - {name: GRADBUS_LISTEN, value: "tcp://*:7700"}
            - {name: GRADBUS_PUBLISH, value: "tcp://*:7701"}
            - {name: GRADBUS_ADVERTISE_PUBLISH, value: "tcp://gradbus-merger.$(NAMESPACE).svc:7701"}
            - {name: GRADBUS_HTTP, value: "*:7780"}
            - {name: GRADBUS_DATA_DIR, value: /data/merger}
            # Under a third of the limit, as in shards.yaml.
            - {name: GRADBUS_MAX_MEMORY, value: 1024M}
            - {name: GRADBUS_KEYS, value: /keys}
            - {name: GRADBUS_LOG_FORMAT, value: json}
          ports:
            - {name: requests, containerPort: 7700}
            - {name: events, containerPort: 7701}
            - {name: http, containerPort: 7780}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 3584Mi}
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
          requests: {storage: 5Gi}
