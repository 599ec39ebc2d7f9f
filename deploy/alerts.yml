# Each process reports only its own partitions, so most rules add them up. `namespace` is a label of the scrape, where
# there is one. Put the address at which your team reads docs/ in front of each `runbook_url`.
groups:
  - name: sagabus
    rules:
      - alert: SagabusRunsStuck
        expr: sum by (namespace, saga) (sagabus_runs{status="stuck"}) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "Stuck runs of {{ $labels.saga }}: {{ $value }}"
          runbook_url: docs/runbook.md#stuck-runs

      - alert: SagabusRunsOverdue
        expr: sum by (namespace, saga) (sagabus_runs_overdue) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Overdue runs of {{ $labels.saga }}: {{ $value }}"
          runbook_url: docs/runbook.md#overdue-runs

      - alert: SagabusCompensationRateHigh
        # A handful of runs says nothing about a rate.
        expr: |
          sum by (namespace, saga) (increase(sagabus_runs_ended_total{status!="completed"}[10m]))
            / (sum by (namespace, saga) (increase(sagabus_runs_ended_total[10m])) >= 20) > 0.25
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.saga }} are compensated"
          runbook_url: docs/runbook.md#high-compensation-rate

      - alert: SagabusDeadLetters
        # The second half is for a process that wrote its first ones before it was first scraped.
        expr: |
          sum by (namespace, service) (
            increase(sagabus_dead_letters_total[15m]) > 0
              or (sagabus_dead_letters_total > 0 unless sagabus_dead_letters_total offset 15m)
          )
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.service }} has new dead letters"
          runbook_url: docs/runbook.md#dead-letters

      - alert: SagabusScheduleTimesMissed
        # They are mostly counted as a tracker comes back, which is often before its first scrape.
        expr: |
          sum by (namespace, saga) (
            increase(sagabus_schedule_times_total{outcome="missed"}[1h]) > 0
              or (sagabus_schedule_times_total{outcome="missed"} > 0 unless sagabus_schedule_times_total offset 1h)
          )
        labels: {severity: page}
        annotations:
          summary: "Schedules of {{ $labels.saga }} have missed times, which start no runs"
          runbook_url: docs/runbook.md#missed-schedule-times

      - alert: SagabusOutboxRowsHeld
        expr: sum by (namespace, service) (sagabus_outbox_held_rows) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "Outbox {{ $labels.service }} holds rows that it cannot send: {{ $value }}"
          runbook_url: docs/runbook.md#held-outbox-rows

      - alert: SagabusOutboxUnread
        expr: max by (namespace, service) (sagabus_outbox_unread_seconds) > 60
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "Outbox {{ $labels.service }} cannot read its database"
          runbook_url: docs/runbook.md#unread-outbox

      - alert: SagabusPartitionStalled
        # Added over reasons and processes, since a stalled partition may change both. One that restarts only now and
        # then is ready in between, and shows only in the counter, which has no partition.
        expr: |
          group by (namespace, service, partition) (
            sagabus_partition_stalled or increase(sagabus_partition_restarts_total[2m]) > 0
          )
        for: 5m
        labels: {severity: page}
        annotations:
          summary: >-
            {{ with $labels.partition }}Partition {{ . }} of {{ $labels.service }} makes no progress
            {{- else }}Partitions of {{ $labels.service }} keep restarting{{ end }}
          runbook_url: docs/runbook.md#stalled-partition

      - alert: SagabusLoopBlocked
        # A share of the time, so that a stream of short blocks counts as one long block does.
        expr: sum by (namespace, instance) (rate(sagabus_loop_held_seconds_total[3m])) > 0.5
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "The event loop of {{ $labels.instance }} is blocked for most of the time"
          runbook_url: docs/runbook.md#blocked-loop

      - alert: SagabusProcessFrozen
        # Code that holds the GIL stops the thread that serves the metrics too, so only Prometheus can tell. A scrape of
        # a frozen process times out, and one of a process that has gone is refused at once.
        expr: |
          group by (namespace, service, instance) (last_over_time(sagabus_ready[1d]))
            and on (namespace, instance) (avg_over_time(up[5m]) < 0.5 and avg_over_time(scrape_duration_seconds[5m]) > 1)
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "The process of {{ $labels.service }} on {{ $labels.instance }} lets most scrapes time out"
          runbook_url: docs/runbook.md#frozen-process

      - alert: SagabusHandlersSlow
        expr: sum by (namespace, participant, handler) (sagabus_handlers_slow) > 0
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "Calls of {{ $labels.participant }}.{{ $labels.handler }} that do not end: {{ $value }}"
          runbook_url: docs/runbook.md#slow-handlers

      - alert: SagabusProcessRestarting
        # A process cannot count its own deaths, and may die again before it has served a partition.
        expr: |
          group by (namespace, service, instance) (last_over_time(sagabus_ready[15m]))
            and on (namespace, instance) changes(process_start_time_seconds[15m]) >= 3
        labels: {severity: page}
        annotations:
          summary: "The process of {{ $labels.service }} on {{ $labels.instance }} keeps dying"
          runbook_url: docs/runbook.md#restarting-process

      - alert: SagabusInputLag
        expr: sum by (namespace, service) (sagabus_input_lag) > 10000
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.service }} is {{ $value }} offsets behind"
          runbook_url: docs/runbook.md#input-lag

      - alert: SagabusStandbyCold
        # Added over states, since one that fails may begin to warm again, and over processes, since it may be moved.
        expr: group by (namespace, service, partition) (sagabus_standby{state!="warm"})
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "A standby of partition {{ $labels.partition }} of {{ $labels.service }} does not get warm"
          runbook_url: docs/runbook.md#cold-standby

      - alert: SagabusInputLost
        # It is counted once, as a partition starts, which is often before the first scrape.
        expr: sum by (namespace, service) (sagabus_input_lost_total) > 0
        labels: {severity: page}
        annotations:
          summary: "Kafka deleted input before {{ $labels.service }} had read it"
          runbook_url: docs/runbook.md#lost-input

      # These two know no cause. So they wait longer than the alerts that do, and are silent while one of those fires.
      - alert: SagabusWorkerStalled
        expr: |
          min_over_time(sagabus_input_lag[3m]) > 0 unless increase(sagabus_commit_duration_seconds_count[3m]) > 0
            unless on (namespace, service) ALERTS{alertname="SagabusPartitionStalled", alertstate="firing"}
            unless on (namespace, instance) ALERTS{alertname="SagabusLoopBlocked", alertstate="firing"}
        for: 4m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} has input, and commits nothing"
          runbook_url: docs/runbook.md#stalled-worker

      - alert: SagabusWorkerNotReady
        expr: |
          sagabus_ready == 0
            unless on (namespace, service) ALERTS{alertname="SagabusPartitionStalled", alertstate="firing"}
            unless on (namespace, instance) ALERTS{alertname=~"Sagabus(LoopBlocked|ProcessRestarting)", alertstate="firing"}
            unless on (namespace, service) sagabus_standby{state="warming"}
        for: 6m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} is not ready"
          runbook_url: docs/runbook.md#worker-not-ready

      - alert: SagabusServiceDown
        # Its gauges go with it, so while it is down no other rule can fire for it.
        expr: |
          group by (namespace, service) (last_over_time(sagabus_ready[1d]))
            unless group by (namespace, service) (sagabus_ready)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "No process runs {{ $labels.service }}"
          runbook_url: docs/runbook.md#service-down

      - alert: SagabusMonitorBehind
        expr: sagabus_monitor_behind_seconds > 60
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The monitor on {{ $labels.instance }} shows old figures"
          runbook_url: docs/runbook.md#monitor-behind
