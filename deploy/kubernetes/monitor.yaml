# kubectl port-forward service/monitor 6066
apiVersion: apps/v1
kind: Deployment
metadata:
  name: monitor
spec:
  replicas: 1
  # A second monitor of one name stands by, unready, so a rolling update would wait for ever.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: monitor}
  template:
    metadata:
      labels: {app.kubernetes.io/name: monitor}
    spec:
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      automountServiceAccountToken: false
      # Kubernetes would add SAGABUS_* variables of its own for every Service whose name begins so.
      enableServiceLinks: false
      containers:
        - name: monitor
          image: shop
          # With the default name, which is the pod's, every new pod would make a new changelog.
          args: [monitor, checkout, --name, main, --host, 0.0.0.0]
          envFrom:
            - configMapRef: {name: sagabus}
          env:
            - name: SAGABUS_MONITOR_TOKEN
              valueFrom:
                secretKeyRef: {name: sagabus-monitor, key: token}
            # For Prometheus, and for people who may see runs but no payloads.
            - name: SAGABUS_MONITOR_VIEW_TOKEN
              valueFrom:
                secretKeyRef: {name: sagabus-monitor-view, key: token, optional: true}
          ports:
            - {name: http, containerPort: 6066}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 6
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 6
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 6
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/sagabus}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: monitor
spec:
  # A monitor that is catching up is not ready, and that is when Prometheus must see how far behind it is.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: monitor}
  ports:
    - {name: http, port: 6066, targetPort: http}
