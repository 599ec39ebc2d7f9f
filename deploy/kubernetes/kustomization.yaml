# kubectl create secret generic sagabus-monitor --from-literal=token="$(openssl rand -hex 24)"
# kubectl create secret generic sagabus-monitor-view --from-literal=token="$(openssl rand -hex 24)"
# kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - service.yaml
  - worker.yaml
  - monitor.yaml
images:
  - name: shop
    newTag: 0.1.0
configMapGenerator:
  - name: sagabus
    literals:
      - SAGABUS_BROKERS=kafka:9092
      - SAGABUS_NAMESPACE=sagabus
