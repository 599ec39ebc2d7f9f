# One DNS name with the address of every worker, by which Prometheus finds them.
apiVersion: v1
kind: Service
metadata:
  name: workers
spec:
  clusterIP: None
  # A worker that is not ready has the most to report.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: sagabus-worker}
