# Scrapes sagabus processes on this machine. `sagabus run` serves its metrics on port 9464, `sagabus dev` gives each
# further service the next port, and the monitor has 6066. Ports with no service show as down.
global:
  # A scrape may take this long, and a process needs 3 s to say that its event loop is blocked.
  scrape_interval: 4s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: sagabus
    static_configs:
      - targets:
          - 127.0.0.1:9464
          - 127.0.0.1:9465
          - 127.0.0.1:9466
          - 127.0.0.1:9467
          - 127.0.0.1:9468
          - 127.0.0.1:9469
          - 127.0.0.1:9470
          - 127.0.0.1:9471
          - 127.0.0.1:6066
