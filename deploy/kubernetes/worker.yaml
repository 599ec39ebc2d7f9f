# One service. Copy this file for each saga and participant, with its name and module.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: checkout
spec:
  # With two or more, each partition has a standby in another pod, and moves there without waiting for a restore.
  # Replicas beyond the namespace's partition count serve nothing.
  replicas: 2
  serviceName: workers
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: checkout}
  template:
    metadata:
      labels: {app.kubernetes.io/name: checkout, app.kubernetes.io/component: sagabus-worker}
    spec:
      # On SIGTERM handlers get 25 s to finish; then the worker commits and hands its partitions over.
      terminationGracePeriodSeconds: 40
      # A standby is of no use on the node that is lost.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: checkout}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      automountServiceAccountToken: false
      # Kubernetes would add SAGABUS_* variables of its own for every Service whose name begins so.
      enableServiceLinks: false
      containers:
        - name: worker
          image: shop
          args: [run, consumers.checkout]
          envFrom:
            - configMapRef: {name: sagabus}
          env:
            - {name: SAGABUS_METRICS_HOST, value: 0.0.0.0}
            - {name: SAGABUS_METRICS_PORT, value: "9464"}
          ports:
            - {name: metrics, containerPort: 9464}
          # /healthz asks only that the event loop turns. A restore, or a Kafka that is down, is no reason to restart.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 6
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 6
            failureThreshold: 6
          # A rollout goes on to the next pod only when this one serves its partitions, and every standby is warm.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 6
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/sagabus}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
  # Only a copy: losing it costs a longer warm-up, and no pause. With two replicas, each holds the whole table.
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
# So a drain of nodes also waits until the last pod that it moved is warm.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: checkout
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: checkout}
