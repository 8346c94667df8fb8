# An example: it answers over HTTP for the cluster's model "clicks", and follows its changes.
# docs/reference/containers.md has the steps.
apiVersion: v1
kind: Service
metadata:
  name: gradbus-serve
spec:
  selector: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: serve}
  ports:
    - {name: http, port: 8700}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gradbus-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gradbus, app.kubernetes.io/component: serve}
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
        - name: serve
          image: gradbus
          command: [gradbus, serve, clicks, --merger, $(GRADBUS_MERGER), --http, "*:8700"]
          args: [--key, /keys/serve.key, --token-file, /keys/token, --log-format, json]
          env:
            - name: GRADBUS_MERGER
              valueFrom: {configMapKeyRef: {name: gradbus, key: merger}}
          ports:
            - {name: http, containerPort: 8700}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          # Requests still arrive until every node has heard that the pod is leaving.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: keys
          secret: {secretName: gradbus-serve, defaultMode: 288} # 0440
