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
      - alertname: SagabusPartitionStalled
        eval_time: 8m
        exp_alerts:
          - exp_labels: {service: legacy, severity: page}
            exp_annotations:
              summary: "Partitions of legacy keep restarting"
              runbook_url: docs/runbook.md#stalled-partition

  - name: a stall is followed from one reason and process to the next, and a slow rollout is none
    interval: 1m
    input_series:
      - {series: 'sagabus_partition_stalled{service="stock",partition="1",reason="fetching",instance="a"}', values: '1x2 stale'}
      - {series: 'sagabus_partition_stalled{service="stock",partition="1",reason="starting",instance="b"}', values: '_x3 1x9'}
      - {series: 'sagabus_ready{service="stock",instance="b"}', values: '0x12'}
      - {series: 'sagabus_input_lag{service="stock",instance="b"}', values: '_x2 9x10'}
      - {series: 'sagabus_partition_stalled{service="rolled",partition="0",reason="starting"}', values: '1x3 stale'}
      - {series: 'sagabus_partition_stalled{service="rolled",partition="1",reason="starting"}', values: '_x4 1x3 stale'}
    alert_rule_test:
      - {alertname: SagabusPartitionStalled, eval_time: 4m, exp_alerts: []}
      - alertname: SagabusPartitionStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {service: stock, partition: "1", severity: page}
            exp_annotations:
              summary: "Partition 1 of stock makes no progress"
              runbook_url: docs/runbook.md#stalled-partition
      - {alertname: SagabusWorkerNotReady, eval_time: 10m, exp_alerts: []}
      - {alertname: SagabusWorkerStalled, eval_time: 10m, exp_alerts: []}

  - name: a loop is reported once for one long block or many short ones, and not for a passing one
    interval: 1m
    input_series:
      - {series: 'sagabus_loop_held_seconds_total{holder="other",instance="long"}', values: '0+60x10'}
      - {series: 'sagabus_ready{service="stock",instance="long"}', values: '0x10'}
      - {series: 'sagabus_input_lag{service="stock",instance="long"}', values: '9x10'}
      - {series: 'sagabus_loop_held_seconds_total{holder="mail.send",instance="short"}', values: '0+20x10'}
      - {series: 'sagabus_loop_held_seconds_total{holder="mail.render",instance="short"}', values: '0+20x10'}
      - {series: 'sagabus_loop_held_seconds_total{holder="mail.send",instance="once"}', values: '0x3 40x6'}
    alert_rule_test:
      - alertname: SagabusLoopBlocked
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: long, severity: page}
            exp_annotations:
              summary: "The event loop of long is blocked for most of the time"
              runbook_url: docs/runbook.md#blocked-loop
          - exp_labels: {instance: short, severity: page}
            exp_annotations:
              summary: "The event loop of short is blocked for most of the time"
              runbook_url: docs/runbook.md#blocked-loop
      - {alertname: SagabusWorkerNotReady, eval_time: 10m, exp_alerts: []}
      - {alertname: SagabusWorkerStalled, eval_time: 10m, exp_alerts: []}

  - name: a frozen process is reported though it answers now and then, and one that has gone or is foreign is not
    interval: 1m
    input_series:
      - {series: 'sagabus_ready{service="thumbs",instance="frozen"}', values: '1 stale _ 1 stale _ 1 stale _ 1 stale'}
      - {series: 'up{instance="frozen"}', values: '1 0 0 1 0 0 1 0 0 1 0'}
      - {series: 'scrape_duration_seconds{instance="frozen"}', values: '0 10 10 0 10 10 0 10 10 0 10'}
      - {series: 'sagabus_ready{service="stock",instance="gone"}', values: '1 stale'}
      - {series: 'up{instance="gone"}', values: '1 0x9'}
      - {series: 'scrape_duration_seconds{instance="gone"}', values: '0x10'}
      - {series: 'sagabus_ready{service="stock",instance="paused"}', values: '1x6 stale 1 1 1'}
      - {series: 'up{instance="paused"}', values: '1x6 0 1 1 1'}
      - {series: 'scrape_duration_seconds{instance="paused"}', values: '0x6 10 0 0 0'}
      - {series: 'up{instance="foreign"}', values: '0x10'}
      - {series: 'scrape_duration_seconds{instance="foreign"}', values: '10x10'}
    alert_rule_test:
      - alertname: SagabusProcessFrozen
        eval_time: 8m
        exp_alerts:
          - exp_labels: {service: thumbs, instance: frozen, severity: page}
            exp_annotations:
              summary: "The process of thumbs on frozen lets most scrapes time out"
              runbook_url: docs/runbook.md#frozen-process

  - name: a handler that hangs is reported, and one slow call is not
    interval: 1m
    input_series:
      - {series: 'sagabus_handlers_slow{participant="payments",handler="charge",instance="a"}', values: '2x5'}
      - {series: 'sagabus_handlers_slow{participant="payments",handler="refund",instance="a"}', values: '1 1 stale'}
    alert_rule_test:
      - alertname: SagabusHandlersSlow
        eval_time: 4m
        exp_alerts:
          - exp_labels: {participant: payments, handler: charge, severity: page}
            exp_annotations:
              summary: "Calls of payments.charge that do not end: 2"
              runbook_url: docs/runbook.md#slow-handlers

  - name: a process that keeps dying is reported, also between its lives, and a deploy or another program is not
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{instance="dying"}', values: '0 60 stale 180 240 stale'}
      - {series: 'sagabus_ready{service="thumbs",instance="dying"}', values: '1 0 stale 0 1 stale'}
      - {series: 'process_start_time_seconds{instance="deployed"}', values: '0 0 120x4'}
      - {series: 'sagabus_ready{service="stock",instance="deployed"}', values: '1x6'}
      - {series: 'process_start_time_seconds{instance="foreign"}', values: '0+60x6'}
    alert_rule_test:
      - {alertname: SagabusProcessRestarting, eval_time: 3m, exp_alerts: []}
      - alertname: SagabusProcessRestarting
        eval_time: 6m
        exp_alerts:
          - exp_labels: {service: thumbs, instance: dying, severity: page}
            exp_annotations:
              summary: "The process of thumbs on dying keeps dying"
              runbook_url: docs/runbook.md#restarting-process
      - {alertname: SagabusProcessRestarting, eval_time: 20m, exp_alerts: []}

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

  - name: a long warm-up pages nobody, and a standby that never gets warm is reported
    interval: 5m
    input_series:
      - {series: 'sagabus_ready{service="stock",instance="new"}', values: '0x3 1x4'}
      - {series: 'sagabus_standby{service="stock",instance="new",partition="0",state="warming"}', values: '1x3 stale'}
      - {series: 'sagabus_standby{service="stock",instance="new",partition="0",state="warm"}', values: '_x4 1x4'}
      - {series: 'sagabus_standby{service="mail",instance="a",partition="2",state="warming"}', values: '1x2 stale'}
      - {series: 'sagabus_standby{service="mail",instance="a",partition="2",state="failing"}', values: '_x3 1x5'}
    alert_rule_test:
      - {alertname: SagabusWorkerNotReady, eval_time: 15m, exp_alerts: []}
      - {alertname: SagabusStandbyCold, eval_time: 25m, exp_alerts: []}
      - alertname: SagabusStandbyCold
        eval_time: 35m
        exp_alerts:
          - exp_labels: {service: mail, partition: "2", severity: ticket}
            exp_annotations:
              summary: "A standby of partition 2 of mail does not get warm"
              runbook_url: docs/runbook.md#cold-standby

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

  - name: missed times of schedules are reported for an hour, also if the first scrape has them
    interval: 1m
    input_series:
      - {series: 'sagabus_schedule_times_total{saga="renewal",outcome="missed"}', values: '3x70'}
      - {series: 'sagabus_schedule_times_total{saga="report",outcome="missed"}', values: '0x65 1x5'}
      - {series: 'sagabus_schedule_times_total{saga="report",outcome="started"}', values: '1+1x70'}
    alert_rule_test:
      - alertname: SagabusScheduleTimesMissed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {saga: renewal, severity: page}
            exp_annotations:
              summary: "Schedules of renewal have missed times, which start no runs"
              runbook_url: docs/runbook.md#missed-schedule-times
      - alertname: SagabusScheduleTimesMissed
        eval_time: 68m
        exp_alerts:
          - exp_labels: {saga: report, severity: page}
            exp_annotations:
              summary: "Schedules of report have missed times, which start no runs"
              runbook_url: docs/runbook.md#missed-schedule-times
