# An example of a client: it trains on corpus.txt in the volume of work.yaml, and leaves
# vectors.bin there.
# Give it the image of kustomization.yaml, then: kubectl create -f train.yaml
apiVersion: batch/v1
kind: Job
metadata:
  generateName: gradbus-train-
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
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
        - name: train
          image: gradbus:1.0.0
          command: [gradbus, train, word2vec, /work/corpus.txt, -o, /work/vectors.bin]
          env:
            - name: GRADBUS_MERGER
              valueFrom: {configMapKeyRef: {name: gradbus, key: merger}}
            - {name: GRADBUS_KEY, value: /keys/admin.key}
            - {name: GRADBUS_WORK_DIR, value: /work}
          # Without a request, it would get almost no CPU on a busy node.
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: work, mountPath: /work}
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: work
          persistentVolumeClaim: {claimName: gradbus-work}
        - name: keys
          secret: {secretName: gradbus-admin, defaultMode: 288} # 0440
