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

  - name: each kind of loss alerts once a pool, but not a chosen loss or a restart
    interval: 1m
    input_series:
      - { series: 'pool_factory_tasks_dropped_total{pool="a",reason="overflow"}', values: "0x9 1x10" }
      - { series: 'pool_factory_tasks_dropped_total{pool="b",reason="deadline"}', values: "0x9 9x10" }
      - { series: 'pool_factory_tasks_abandoned_total{pool="b"}', values: "0x9 1x10" }
      - { series: 'pool_factory_tasks_dropped_total{pool="c",reason="runtime"}', values: "_x10 4x10" }
      - { series: 'pool_factory_tasks_interrupted_total{pool="d"}', values: "0x9 1x10" }
      - { series: 'pool_factory_tasks_abandoned_total{pool="e"}', values: "0x9 1x10" }
      - { series: 'pool_factory_tasks_refused_total{pool="f"}', values: "0x9 1x10" }
      - { series: 'pool_factory_tasks_dropped_total{pool="chosen",reason="discard"}', values: "0x9 5x10" }
      - { series: 'pool_factory_tasks_dropped_total{pool="chosen",reason="not_due"}', values: "_x10 5x10" }
      - { series: 'pool_factory_tasks_dropped_total{pool="restarted",reason="overflow"}', values: "7x9 0x10" }
    alert_rule_test:
      - { eval_time: 9m, alertname: PoolLosingWork, exp_alerts: [] }
      - eval_time: 11m
        alertname: PoolLosingWork
        exp_alerts:
          - exp_labels: { pool: a, severity: critical }
            exp_annotations: { summary: Pool a has lost tasks }
          - exp_labels: { pool: b, severity: critical }
            exp_annotations: { summary: Pool b has lost tasks }
          - exp_labels: { pool: c, severity: critical }
            exp_annotations: { summary: Pool c has lost tasks }
          - exp_labels: { pool: d, severity: critical }
            exp_annotations: { summary: Pool d has lost tasks }
          - exp_labels: { pool: e, severity: critical }
            exp_annotations: { summary: Pool e has lost tasks }
          - exp_labels: { pool: f, severity: critical }
            exp_annotations: { summary: Pool f has lost tasks }
      - { eval_time: 18m, alertname: PoolLosingWork, exp_alerts: [] }

  - name: an old backlog and dead letters alert once a queue, however many replicas report them
    interval: 1m
    input_series:
      - { series: 'pool_factory_durable_oldest_due_seconds{queue="mail",instance="a"}', values: "400x10" }
      - { series: 'pool_factory_durable_oldest_due_seconds{queue="mail",instance="b"}', values: "405x10" }
      - { series: 'pool_factory_durable_oldest_due_seconds{queue="burst",instance="a"}', values: "400x3 0x6" }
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

  - name: a backlog that keeps growing alerts, but not a large one or a single burst
    interval: 1m
    input_series:
      - { series: 'pool_factory_durable_waiting{queue="growing"}', values: "0+1000x60" }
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
