# For a Prometheus inside the cluster, with sagabus in the namespace `default`. It needs alerts.yml beside this file,
# and the Secret sagabus-monitor-view mounted at /etc/sagabus-monitor.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: sagabus
    dns_sd_configs:
      - {names: [workers.default.svc.cluster.local], type: A, port: 9464}

  - job_name: sagabus-monitor
    authorization:
      credentials_file: /etc/sagabus-monitor/token
    static_configs:
      - targets: [monitor.default.svc.cluster.local:6066]
