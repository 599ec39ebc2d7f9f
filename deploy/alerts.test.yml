# promtool test rules deploy/alerts.test.yml
rule_files:
  - alerts.yml

tests:
  - name: stuck runs are added over processes, and the alert ends with their repair
    interval: 1m
    input_series:
      - {series: 'sagabus_runs{saga="checkout",status="stuck",instance="a"}', values: '0 0 1 1 1 0'}
      - {series: 'sagabus_runs{saga="checkout",status="stuck",instance="b"}', values: '0 0 2 2 2 0'}
      - {series: 'sagabus_runs{saga="returns",status="running",instance="a"}', values: '9x5'}
    alert_rule_test:
      - {alertname: SagabusRunsStuck, eval_time: 2m, exp_alerts: []}
      - alertname: SagabusRunsStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {saga: checkout, severity: page}
            exp_annotations:
              summary: "Stuck runs of checkout: 3"
              runbook_url: docs/runbook.md#stuck-runs
      - {alertname: SagabusRunsStuck, eval_time: 5m, exp_alerts: []}

  - name: a short silence is not reported
    interval: 1m
    input_series:
      - {series: 'sagabus_runs_overdue{saga="checkout"}', values: '4x12'}
      - {series: 'sagabus_runs_overdue{saga="returns"}', values: '4x5 0x6'}
    alert_rule_test:
      - {alertname: SagabusRunsOverdue, eval_time: 5m, exp_alerts: []}
      - alertname: SagabusRunsOverdue
        eval_time: 11m
        exp_alerts:
          - exp_labels: {saga: checkout, severity: ticket}
            exp_annotations:
              summary: "Overdue runs of checkout: 4"
              runbook_url: docs/runbook.md#overdue-runs

  - name: only a high rate over enough runs is reported
    interval: 1m
    input_series:
      - {series: 'sagabus_runs_ended_total{saga="failing",status="completed"}', values: '0+60x20'}
      - {series: 'sagabus_runs_ended_total{saga="failing",status="compensated"}', values: '0+30x20'}
      - {series: 'sagabus_runs_ended_total{saga="failing",status="partial"}', values: '0+10x20'}
      - {series: 'sagabus_runs_ended_total{saga="usual",status="completed"}', values: '0+90x20'}
      - {series: 'sagabus_runs_ended_total{saga="usual",status="compensated"}', values: '0+10x20'}
      - {series: 'sagabus_runs_ended_total{saga="rare",status="compensated"}', values: '0+1x20'}
    alert_rule_test:
      - alertname: SagabusCompensationRateHigh
        eval_time: 20m
        exp_alerts:
          - exp_labels: {saga: failing, severity: ticket}
            exp_annotations:
              summary: "40% of the runs of failing are compensated"
              runbook_url: docs/runbook.md#high-compensation-rate

  - name: new dead letters are reported, also those from before the first scrape
    interval: 1m
    input_series:
      - {series: 'sagabus_dead_letters_total{service="payments"}', values: '0x19 1x30'}
      - {series: 'sagabus_dead_letters_total{service="stock"}', values: '3x50'}
    alert_rule_test:
      - alertname: SagabusDeadLetters
        eval_time: 1m
        exp_alerts:
          - exp_labels: {service: stock, severity: ticket}
            exp_annotations:
              summary: "stock has new dead letters"
              runbook_url: docs/runbook.md#dead-letters
      - {alertname: SagabusDeadLetters, eval_time: 18m, exp_alerts: []}
      - alertname: SagabusDeadLetters
        eval_time: 21m
        exp_alerts:
          - exp_labels: {service: payments, severity: ticket}
            exp_annotations:
              summary: "payments has new dead letters"
              runbook_url: docs/runbook.md#dead-letters
      - {alertname: SagabusDeadLetters, eval_time: 40m, exp_alerts: []}

  - name: lag must last
    interval: 1m
    input_series:
      - {series: 'sagabus_input_lag{service="payments",instance="a"}', values: '6000x8'}
      - {series: 'sagabus_input_lag{service="payments",instance="b"}', values: '6000x8'}
      - {series: 'sagabus_input_lag{service="stock",instance="a"}', values: '50000x2 0x5'}
    alert_rule_test:
      - {alertname: SagabusInputLag, eval_time: 2m, exp_alerts: []}
      - alertname: SagabusInputLag
        eval_time: 6m
        exp_alerts:
          - exp_labels: {service: payments, severity: ticket}
            exp_annotations:
              summary: "payments is 12000 offsets behind"
              runbook_url: docs/runbook.md#input-lag

  - name: lost input is reported from the first scrape
    interval: 1m
    input_series:
      - {series: 'sagabus_input_lost_total{service="payments"}', values: '70x2'}
      - {series: 'sagabus_input_lost_total{service="stock"}', values: '0x2'}
    alert_rule_test:
      - alertname: SagabusInputLost
        eval_time: 0m
        exp_alerts:
          - exp_labels: {service: payments, severity: page}
            exp_annotations:
              summary: "Kafka deleted input before payments had read it"
              runbook_url: docs/runbook.md#lost-input

  - name: a worker that is busy or idle is not stalled
    interval: 1m
    input_series:
      - {series: 'sagabus_input_lag{service="stalled",instance="a"}', values: '5x10'}
      - {series: 'sagabus_commit_duration_seconds_count{service="stalled",instance="a"}', values: '7x10'}
      - {series: 'sagabus_input_lag{service="busy",instance="a"}', values: '500x10'}
      - {series: 'sagabus_commit_duration_seconds_count{service="busy",instance="a"}', values: '0+9x10'}
      - {series: 'sagabus_input_lag{service="idle",instance="a"}', values: '0x10'}
      - {series: 'sagabus_commit_duration_seconds_count{service="idle",instance="a"}', values: '7x10'}
    alert_rule_test:
      - {alertname: SagabusWorkerStalled, eval_time: 2m, exp_alerts: []}
      - alertname: SagabusWorkerStalled
        eval_time: 8m
        exp_alerts:
          - exp_labels: {service: stalled, instance: a, severity: page}
            exp_annotations:
              summary: "stalled on a has input, and commits nothing"
              runbook_url: docs/runbook.md#stalled-worker

  - name: an outbox that holds rows or cannot read them is reported
    interval: 1m
    input_series:
      - {series: 'sagabus_outbox_held_rows{service="shop",instance="a"}', values: '3x5'}
      - {series: 'sagabus_outbox_held_rows{service="mended",instance="a"}', values: '3 0x4'}
      - {series: 'sagabus_outbox_unread_seconds{service="shop",instance="a"}', values: '0x5'}
      - {series: 'sagabus_outbox_unread_seconds{service="cut-off",instance="a"}', values: '0+60x5'}
    alert_rule_test:
      - alertname: SagabusOutboxRowsHeld
        eval_time: 4m
        exp_alerts:
          - exp_labels: {service: shop, severity: page}
            exp_annotations:
              summary: "Outbox shop holds rows that it cannot send: 3"
              runbook_url: docs/runbook.md#held-outbox-rows
      - alertname: SagabusOutboxUnread
        eval_time: 4m
        exp_alerts:
          - exp_labels: {service: cut-off, severity: page}
            exp_annotations:
              summary: "Outbox cut-off cannot read its database"
              runbook_url: docs/runbook.md#unread-outbox

  - name: partitions that keep restarting are reported, and one handover is not
    interval: 1m
    input_series:
      - {series: 'sagabus_partition_restarts_total{service="legacy",instance="a"}', values: '0+5x10'}
      - {series: 'sagabus_partition_restarts_total{service="checkout",instance="a"}', values: '0 4x9'}
    alert_rule_test:
      - alertname: SagabusPartitionsRestarting
        eval_time: 8m
        exp_alerts:
          - exp_labels: {service: legacy, severity: page}
            exp_annotations:
              summary: "Partitions of legacy keep restarting"
              runbook_url: docs/runbook.md#restarting-partitions

  - name: a restore has time to finish
    interval: 1m
    input_series:
      - {series: 'sagabus_ready{service="checkout",instance="a"}', values: '0x8'}
      - {series: 'sagabus_ready{service="checkout",instance="b"}', values: '0x3 1x4'}
    alert_rule_test:
      - {alertname: SagabusWorkerNotReady, eval_time: 3m, exp_alerts: []}
      - alertname: SagabusWorkerNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {service: checkout, instance: a, severity: page}
            exp_annotations:
              summary: "checkout on a is not ready"
              runbook_url: docs/runbook.md#worker-not-ready

  - name: a service is down only when its last process is
    interval: 1m
    input_series:
      - {series: 'sagabus_ready{service="payments",instance="a"}', values: '1 1 stale'}
      - {series: 'sagabus_ready{service="stock",instance="a"}', values: '1 1 stale'}
      - {series: 'sagabus_ready{service="stock",instance="b"}', values: '1x10'}
    alert_rule_test:
      - {alertname: SagabusServiceDown, eval_time: 3m, exp_alerts: []}
      - alertname: SagabusServiceDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {service: payments, severity: page}
            exp_annotations:
              summary: "No process runs payments"
              runbook_url: docs/runbook.md#service-down

  - name: a monitor that stays behind is reported
    interval: 1m
    input_series:
      - {series: 'sagabus_monitor_behind_seconds{instance="a"}', values: '1+60x10'}
      - {series: 'sagabus_monitor_behind_seconds{instance="b"}', values: '1x10'}
    alert_rule_test:
      - {alertname: SagabusMonitorBehind, eval_time: 4m, exp_alerts: []}
      - alertname: SagabusMonitorBehind
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: a, severity: ticket}
            exp_annotations:
              summary: "The monitor on a shows old figures"
              runbook_url: docs/runbook.md#monitor-behind
