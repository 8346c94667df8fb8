apiVersion: apps/v1
kind: Deployment
metadata:
  name: gradbus-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7780"}
    spec:
      terminationGracePeriodSeconds: 30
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
        - name: worker
          image: gradbus
          command: [gradbus-worker]
          env:
            - name: GRADBUS_MERGER
              valueFrom: {configMapKeyRef: {name: gradbus, key: merger}}
            - {name: GRADBUS_HTTP, value: "*:7780"}
            - {name: GRADBUS_KEY, value: /keys/worker.key}
            - {name: GRADBUS_WORK_DIR, value: /cache}
            - {name: GRADBUS_LOG_FORMAT, value: json}
          ports:
            - {name: http, containerPort: 7780}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: cache
          emptyDir: {}
        - name: keys
          secret: {secretName: gradbus-worker, defaultMode: 288} # 0440
