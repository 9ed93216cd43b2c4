# promtool test rules docs/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a pool is saturated once its queue has been old, or nearly full, for five minutes
    interval: 1m
    input_series:
      - { series: 'pool_factory_oldest_queued_seconds{pool="old"}', values: "45x10" }
      - { series: 'pool_factory_oldest_queued_seconds{pool="burst"}', values: "45x3 0x6" }
      - { series: 'pool_factory_oldest_queued_seconds{pool="full"}', values: "1x10" }
      - { series: 'pool_factory_tasks_queued{pool="full"}', values: "88x10" }
      - { series: 'pool_factory_tasks_running{pool="full"}', values: "4x10" }
      - { series: 'pool_factory_max_threads{pool="full"}', values: "4x10" }
      - { series: 'pool_factory_queue_capacity{pool="full"}', values: "96x10" }
      - { series: 'pool_factory_tasks_queued{pool="busy"}', values: "50x10" }
      - { series: 'pool_factory_tasks_running{pool="busy"}', values: "4x10" }
      - { series: 'pool_factory_max_threads{pool="busy"}', values: "4x10" }
      - { series: 'pool_factory_queue_capacity{pool="busy"}', values: "96x10" }
      # Shut down, with a task that was abandoned.
      - { series: 'pool_factory_tasks_queued{pool="gone"}', values: "0x10" }
      - { series: 'pool_factory_tasks_running{pool="gone"}', values: "1x10" }
      - { series: 'pool_factory_max_threads{pool="gone"}', values: "0x10" }
      - { series: 'pool_factory_queue_capacity{pool="gone"}', values: "0x10" }
    alert_rule_test:
      - { eval_time: 3m, alertname: PoolSaturated, exp_alerts: [] }
      - eval_time: 6m
        alertname: PoolSaturated
        exp_alerts:
          - exp_labels: { pool: old, severity: warning }
            exp_annotations: { summary: Pool old is not keeping up }
          - exp_labels: { pool: full, severity: warning }
            exp_annotations: { summary: Pool full is not keeping up }

  - name: a pool is stuck from the tenth minute of a task until it ends
    interval: 1m
    input_series:
      - { series: 'pool_factory_oldest_running_seconds{pool="mail"}', values: "0+60x12 0x2" }
    alert_rule_test:
      - { eval_time: 9m, alertname: PoolStuck, exp_alerts: [] }
      - eval_time: 11m
        alertname: PoolStuck
        exp_alerts:
          - exp_labels: { pool: mail, severity: warning }
            exp_annotations: { summary: A task of pool mail has run for over 10 minutes }
      - { eval_time: 14m, alertname: PoolStuck, exp_alerts: [] }

  - name: refusals alert for five minutes, even in a first scrape, but not those of a shutdown
    interval: 1m
    input_series:
      - { series: 'pool_factory_tasks_rejected_total{pool="mail",reason="full"}', values: "0x9 3x10" }
      - { series: 'pool_factory_tasks_rejected_total{pool="mail",reason="shutting_down"}', values: "0x9 8x10" }
      - { series: 'pool_factory_tasks_rejected_total{pool="new",reason="no_thread"}', values: "_x10 2x10" }
      - { series: 'pool_factory_tasks_rejected_total{pool="new",reason="shutting_down"}', values: "_x10 2x10" }
    alert_rule_test:
      - { eval_time: 9m, alertname: PoolRejecting, exp_alerts: [] }
      - eval_time: 11m
        alertname: PoolRejecting
        exp_alerts:
          - exp_labels: { pool: mail, reason: full, severity: warning }
            exp_annotations: { summary: "Pool mail rejects tasks: full" }
          - exp_labels: { pool: new, reason: no_thread, severity: warning }
            exp_annotations: { summary: "Pool new rejects tasks: no_thread" }
      - { eval_time: 18m, alertname: PoolRejecting, exp_alerts: [] }

  - name: lost work alerts, even in a first scrape, but not work that was rescued or is stored
    interval: 1m
    input_series:
      - { series: 'pool_factory_tasks_lost_total{pool="old"}', values: "0x9 1x10" }
      - { series: 'pool_factory_tasks_lost_total{pool="new"}', values: "_x10 4x10" }
      - { series: 'pool_factory_tasks_lost_total{pool="restarted"}', values: "7x9 0x10" }
      - { series: 'pool_factory_tasks_lost_total{pool="rescued"}', values: "0x20" }
      - { series: 'pool_factory_tasks_dropped_total{pool="rescued",reason="overflow"}', values: "0x9 5x10" }
      - { series: 'pool_factory_tasks_rescued_total{pool="rescued"}', values: "0x9 5x10" }
      - { series: 'pool_factory_tasks_lost_total{pool="stored"}', values: "0x20" }
      - { series: 'pool_factory_tasks_abandoned_total{pool="stored"}', values: "0x9 1x10" }
    alert_rule_test:
      - { eval_time: 9m, alertname: PoolLosingWork, exp_alerts: [] }
      - eval_time: 11m
        alertname: PoolLosingWork
        exp_alerts:
          - exp_labels: { pool: old, severity: critical }
            exp_annotations: { summary: Pool old has lost tasks }
          - exp_labels: { pool: new, severity: critical }
            exp_annotations: { summary: Pool new has lost tasks }
      - { eval_time: 18m, alertname: PoolLosingWork, exp_alerts: [] }

  - name: a queue fails within 15 minutes, and until it recovers, however rare its attempts grow
    interval: 1m
    input_series:
      # Each outage begins at 20m. This one is on two replicas, and ends at 60m.
      - { series: 'pool_factory_durable_attempts_total{queue="busy",outcome="succeeded",instance="a"}', values: "0+900x20 18000x38 18000+900x20" }
      - { series: 'pool_factory_durable_attempts_total{queue="busy",outcome="failed",instance="a"}', values: "0x19 0+900x40 36000x19" }
      - { series: 'pool_factory_durable_attempts_total{queue="busy",outcome="succeeded",instance="b"}', values: "0+100x20 2000x38 2000+100x20" }
      - { series: 'pool_factory_durable_attempts_total{queue="busy",outcome="failed",instance="b"}', values: "0x19 0+100x40 4000x19" }
      # 50 tasks fail with growing delays, and no others come. They are cancelled at 60m.
      - { series: 'pool_factory_durable_attempts_total{queue="backoff",outcome="succeeded"}', values: "0+100x20 2000x59" }
      - { series: 'pool_factory_durable_attempts_total{queue="backoff",outcome="failed"}', values: "0x20 300 350 350 400x3 450x8 500x44" }
      - { series: 'pool_factory_durable_retrying{queue="backoff"}', values: "0x20 50x38 0x20" }
      # A new process puts them off for an hour before its first scrape. They succeed at 60m.
      - { series: 'pool_factory_durable_attempts_total{queue="limited",outcome="succeeded"}', values: "_x20 0x39 50x20" }
      - { series: 'pool_factory_durable_attempts_total{queue="limited",outcome="put_off"}', values: "_x20 50x60" }
      - { series: 'pool_factory_durable_retrying{queue="limited"}', values: "_x20 50x39 0x20" }
    alert_rule_test:
      - { eval_time: 20m, alertname: QueueFailing, exp_alerts: [] }
      - eval_time: 35m
        alertname: QueueFailing
        exp_alerts:
          - exp_labels: { queue: busy, severity: critical }
            exp_annotations: { summary: Most attempts in queue busy fail or are put off }
          - exp_labels: { queue: backoff, severity: critical }
            exp_annotations: { summary: Most attempts in queue backoff fail or are put off }
          - exp_labels: { queue: limited, severity: critical }
            exp_annotations: { summary: Most attempts in queue limited fail or are put off }
      - eval_time: 58m
        alertname: QueueFailing
        exp_alerts:
          - exp_labels: { queue: busy, severity: critical }
            exp_annotations: { summary: Most attempts in queue busy fail or are put off }
          - exp_labels: { queue: backoff, severity: critical }
            exp_annotations: { summary: Most attempts in queue backoff fail or are put off }
          - exp_labels: { queue: limited, severity: critical }
            exp_annotations: { summary: Most attempts in queue limited fail or are put off }
      - { eval_time: 66m, alertname: QueueFailing, exp_alerts: [] }

  - name: a queue does not fail for a minority, a short outage or one task, or while it is paused
    interval: 1m
    input_series:
      # One replica fails every attempt, but the other makes more.
      - { series: 'pool_factory_durable_attempts_total{queue="minority",outcome="failed",instance="a"}', values: "0+40x30" }
      - { series: 'pool_factory_durable_attempts_total{queue="minority",outcome="succeeded",instance="b"}', values: "0+60x30" }
      - { series: 'pool_factory_durable_retrying{queue="minority"}', values: "9x30" }
      - { series: 'pool_factory_durable_attempts_total{queue="short",outcome="failed"}', values: "0x9 300x20" }
      - { series: 'pool_factory_durable_attempts_total{queue="short",outcome="succeeded"}', values: "0x10 50x19" }
      - { series: 'pool_factory_durable_retrying{queue="short"}', values: "0x9 50 0x19" }
      - { series: 'pool_factory_durable_attempts_total{queue="single",outcome="put_off"}', values: "0x9 1x20" }
      - { series: 'pool_factory_durable_attempts_total{queue="single",outcome="succeeded"}', values: "0x30" }
      - { series: 'pool_factory_durable_retrying{queue="single"}', values: "0x9 1x20" }
      - { series: 'pool_factory_durable_attempts_total{queue="idle",outcome="failed"}', values: "0x30" }
      - { series: 'pool_factory_durable_attempts_total{queue="idle",outcome="succeeded"}', values: "0x30" }
      - { series: 'pool_factory_durable_attempts_total{queue="paused",outcome="failed"}', values: "0+100x5 500x24" }
      - { series: 'pool_factory_durable_retrying{queue="paused"}', values: "50x30" }
      - { series: 'pool_factory_durable_paused{queue="paused"}', values: "0x4 1x25" }
    alert_rule_test:
      - { eval_time: 10m, alertname: QueueFailing, exp_alerts: [] }
      - { eval_time: 15m, alertname: QueueFailing, exp_alerts: [] }
      - { eval_time: 17m, alertname: QueueFailing, exp_alerts: [] }
      - { eval_time: 20m, alertname: QueueFailing, exp_alerts: [] }
      - { eval_time: 30m, alertname: QueueFailing, exp_alerts: [] }

  - name: a handler is hung from its tenth minute until it ends, unless the queue is paused
    interval: 1m
    input_series:
      - { series: 'pool_factory_durable_oldest_running_seconds{queue="mail",instance="a"}', values: "0+60x15 0x2" }
      - { series: 'pool_factory_durable_oldest_running_seconds{queue="mail",instance="b"}', values: "3+60x15 0x2" }
      - { series: 'pool_factory_durable_paused{queue="mail",instance="a"}', values: "0x18" }
      - { series: 'pool_factory_durable_oldest_running_seconds{queue="paused"}', values: "0+60x18" }
      - { series: 'pool_factory_durable_paused{queue="paused"}', values: "1x18" }
    alert_rule_test:
      - { eval_time: 9m, alertname: QueueHandlerHung, exp_alerts: [] }
      - eval_time: 11m
        alertname: QueueHandlerHung
        exp_alerts:
          - exp_labels: { queue: mail, severity: warning }
            exp_annotations: { summary: A task of queue mail has run for over 10 minutes }
      - { eval_time: 17m, alertname: QueueHandlerHung, exp_alerts: [] }

  - name: due tasks without a replica alert, but not in a deploy, or if the queue is empty or paused
    interval: 1m
    input_series:
      - { series: 'pool_factory_durable_oldest_due_seconds{queue="mail",instance="a"}', values: "1+60x15 0x4" }
      - { series: 'pool_factory_durable_replicas{queue="mail",instance="a"}', values: "0x15 1x4" }
      - { series: 'pool_factory_durable_oldest_due_seconds{queue="mail",instance="b"}', values: "3+60x15 0x4" }
      - { series: 'pool_factory_durable_replicas{queue="mail",instance="b"}', values: "0x15 1x4" }
      - { series: 'pool_factory_durable_running{queue="killed"}', values: "3x20" }
      - { series: 'pool_factory_durable_replicas{queue="killed"}', values: "0x15 1x4" }
      - { series: 'pool_factory_durable_oldest_due_seconds{queue="deploy"}', values: "1+60x20" }
      - { series: 'pool_factory_durable_replicas{queue="deploy"}', values: "0x2 2x17" }
      - { series: 'pool_factory_durable_oldest_due_seconds{queue="empty"}', values: "0x20" }
      - { series: 'pool_factory_durable_replicas{queue="empty"}', values: "0x20" }
      - { series: 'pool_factory_durable_oldest_due_seconds{queue="paused"}', values: "1+60x20" }
      - { series: 'pool_factory_durable_replicas{queue="paused"}', values: "0x20" }
      - { series: 'pool_factory_durable_paused{queue="paused"}', values: "1x20" }
    alert_rule_test:
      - { eval_time: 4m, alertname: QueueUnserved, exp_alerts: [] }
      - eval_time: 6m
        alertname: QueueUnserved
        exp_alerts:
          - exp_labels: { queue: mail, severity: critical }
            exp_annotations: { summary: "Queue mail has tasks, and no replica serves it" }
          - exp_labels: { queue: killed, severity: critical }
            exp_annotations: { summary: "Queue killed has tasks, and no replica serves it" }
      - { eval_time: 17m, alertname: QueueUnserved, exp_alerts: [] }

  - name: a queue with tasks whose every process has ended alerts for an hour, unless it was paused
    interval: 1m
    input_series:
      - { series: 'pool_factory_durable_waiting{queue="mail"}', values: "7x5 stale" }
      - { series: 'pool_factory_durable_paused{queue="mail"}', values: "1x2 0x2 stale" }
      - { series: 'pool_factory_durable_waiting{queue="replaced",instance="a"}', values: "7x5 stale" }
      - { series: 'pool_factory_durable_waiting{queue="replaced",instance="b"}', values: "_x8 7x70" }
      - { series: 'pool_factory_durable_waiting{queue="retired"}', values: "7x2 0x2 stale" }
      - { series: 'pool_factory_durable_waiting{queue="paused"}', values: "7x5 stale" }
      - { series: 'pool_factory_durable_paused{queue="paused"}', values: "1x5 stale" }
    alert_rule_test:
      - { eval_time: 9m, alertname: QueueUnserved, exp_alerts: [] }
      - eval_time: 12m
        alertname: QueueUnserved
        exp_alerts:
          - exp_labels: { queue: mail, severity: critical }
            exp_annotations: { summary: "Queue mail has tasks, and no replica serves it" }
      - eval_time: 60m
        alertname: QueueUnserved
        exp_alerts:
          - exp_labels: { queue: mail, severity: critical }
            exp_annotations: { summary: "Queue mail has tasks, and no replica serves it" }
      - { eval_time: 70m, alertname: QueueUnserved, exp_alerts: [] }

  - name: a late schedule alerts, but not one that is paused or that no process declares any more
    interval: 1m
    input_series:
      - { series: 'pool_factory_durable_schedule_overdue_seconds{queue="rates",schedule="stuck",instance="a"}', values: "0+60x12 0x3" }
      - { series: 'pool_factory_durable_schedule_overdue_seconds{queue="rates",schedule="stuck",instance="b"}', values: "2+60x12 0x3" }
      # One replica has called `stop`, which must not hide the others.
      - { series: 'pool_factory_durable_schedule_overdue_seconds{queue="rates",schedule="stuck",instance="c"}', values: "0x16" }
      - { series: 'pool_factory_durable_schedule_overdue_seconds{queue="rates",schedule="ticking"}', values: "0x16" }
      - { series: 'pool_factory_durable_schedule_overdue_seconds{queue="rates",schedule="stopped"}', values: "0+60x3 0x12" }
      - { series: 'pool_factory_durable_schedule_overdue_seconds{queue="rates",schedule="removed"}', values: "0+60x3 stale" }
      - { series: 'pool_factory_durable_paused{queue="rates"}', values: "0x16" }
      - { series: 'pool_factory_durable_schedule_overdue_seconds{queue="paused",schedule="stuck"}', values: "0+60x16" }
      - { series: 'pool_factory_durable_paused{queue="paused"}', values: "1x16" }
    alert_rule_test:
      - { eval_time: 4m, alertname: ScheduleStopped, exp_alerts: [] }
      - eval_time: 7m
        alertname: ScheduleStopped
        exp_alerts:
          - exp_labels: { queue: rates, schedule: stuck, severity: warning }
            exp_annotations: { summary: Schedule stuck of queue rates is over 5 minutes late }
      - { eval_time: 14m, alertname: ScheduleStopped, exp_alerts: [] }

  - name: tasks that wait after crashes alert, in a crash loop too, but not after one crash or in a pause
    interval: 1m
    input_series:
      - { series: 'pool_factory_durable_waiting_after_crash{queue="mail",instance="a"}', values: "4x12 0x8" }
      - { series: 'pool_factory_durable_waiting_after_crash{queue="mail",instance="b"}', values: "4x12 0x8" }
      - { series: 'pool_factory_durable_waiting_after_crash{queue="loop"}', values: "9 stale _ 0 9 stale _ _ 9 stale 0 9 0x9" }
      - { series: 'pool_factory_durable_waiting_after_crash{queue="once"}', values: "0 0 9 0x18" }
      - { series: 'pool_factory_durable_waiting_after_crash{queue="paused"}', values: "4x21" }
      - { series: 'pool_factory_durable_paused{queue="paused"}', values: "1x21" }
    alert_rule_test:
      - { eval_time: 6m, alertname: QueueWaitsAfterCrashes, exp_alerts: [] }
      - eval_time: 9m
        alertname: QueueWaitsAfterCrashes
        exp_alerts:
          - exp_labels: { queue: mail, severity: warning }
            exp_annotations: { summary: Tasks of queue mail wait because their process died }
          - exp_labels: { queue: loop, severity: warning }
            exp_annotations: { summary: Tasks of queue loop wait because their process died }
      - { eval_time: 20m, alertname: QueueWaitsAfterCrashes, exp_alerts: [] }

  - name: an old backlog and dead letters alert once a queue, but not the backlog of a paused one
    interval: 1m
    input_series:
      - { series: 'pool_factory_durable_oldest_due_seconds{queue="mail",instance="a"}', values: "400x10" }
      - { series: 'pool_factory_durable_oldest_due_seconds{queue="mail",instance="b"}', values: "405x10" }
      - { series: 'pool_factory_durable_oldest_due_seconds{queue="burst",instance="a"}', values: "400x3 0x6" }
      - { series: 'pool_factory_durable_oldest_due_seconds{queue="paused"}', values: "400x10" }
      - { series: 'pool_factory_durable_paused{queue="paused"}', values: "1x10" }
      - { series: 'pool_factory_durable_dead{queue="mail",instance="a"}', values: "0x4 2x2 0x2" }
      - { series: 'pool_factory_durable_dead{queue="mail",instance="b"}', values: "0x4 2x2 0x2" }
    alert_rule_test:
      - { eval_time: 3m, alertname: QueueBacklogOld, exp_alerts: [] }
      - eval_time: 6m
        alertname: QueueBacklogOld
        exp_alerts:
          - exp_labels: { queue: mail, severity: warning }
            exp_annotations: { summary: Stored tasks of queue mail have been due for over 5 minutes }
      - eval_time: 6m
        alertname: QueueHasDeadLetters
        exp_alerts:
          - exp_labels: { queue: mail, severity: warning }
            exp_annotations: { summary: Queue mail has dead letters }
      - { eval_time: 9m, alertname: QueueHasDeadLetters, exp_alerts: [] }

  - name: a backlog that keeps growing alerts, but not a large one, a single burst or a paused one
    interval: 1m
    input_series:
      - { series: 'pool_factory_durable_waiting{queue="growing"}', values: "0+1000x60" }
      - { series: 'pool_factory_durable_waiting{queue="paused"}', values: "0+1000x60" }
      - { series: 'pool_factory_durable_paused{queue="paused"}', values: "1x60" }
      - { series: 'pool_factory_durable_waiting{queue="large"}', values: "500000x60" }
      - { series: 'pool_factory_durable_waiting{queue="burst"}', values: "0x14 90000x45" }
    alert_rule_test:
      - eval_time: 50m
        alertname: QueueBacklogGrowing
        exp_alerts:
          - exp_labels: { queue: growing, severity: warning }
            exp_annotations: { summary: The backlog of queue growing keeps growing }

  - name: a store that keeps failing alerts, but not one restart of its database
    interval: 30s
    input_series:
      - { series: 'pool_factory_durable_errors_total{instance="sick"}', values: "0+50x20" }
      - { series: 'pool_factory_durable_errors_total{instance="restarted"}', values: "0x3 40x16" }
    alert_rule_test:
      - eval_time: 8m
        alertname: StoreFailing
        exp_alerts:
          - exp_labels: { instance: sick, severity: critical }
            exp_annotations: { summary: The database of the durable tasks keeps failing }
