# Prometheus alerts for pool-factory. operations.md explains them, and alerts.test.yml tests them.
groups:
  - name: pool-factory
    rules:
      - alert: PoolSaturated
        # The default queue is so long that tasks grow old in it well before it fills.
        expr: |
          pool_factory_oldest_queued_seconds > 30
          or
          (pool_factory_tasks_queued + pool_factory_tasks_running)
            / (pool_factory_max_threads + pool_factory_queue_capacity > 0) > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Pool {{ $labels.pool }} is not keeping up"

      - alert: PoolStuck
        expr: pool_factory_oldest_running_seconds > 600
        labels:
          severity: warning
        annotations:
          summary: "A task of pool {{ $labels.pool }} has run for over 10 minutes"

      # A pool is made on first use, so a counter may be above zero when it is first scraped.
      # `increase` misses that; the `unless` clauses below catch it.

      - alert: PoolRejecting
        # Refusals during a shutdown are part of every deploy.
        expr: |
          increase(pool_factory_tasks_rejected_total{reason!="shutting_down"}[5m]) > 0
          or
          (pool_factory_tasks_rejected_total{reason!="shutting_down"} > 0
            unless pool_factory_tasks_rejected_total offset 5m)
        labels:
          severity: warning
        annotations:
          summary: "Pool {{ $labels.pool }} rejects tasks: {{ $labels.reason }}"

      - alert: PoolLosingWork
        # The reasons left out are losses that the application chose: `discard` and `not_due`.
        expr: |
          sum without (reason) (
            increase(pool_factory_tasks_dropped_total{reason=~"overflow|deadline|runtime"}[5m]) > 0
            or
            (pool_factory_tasks_dropped_total{reason=~"overflow|deadline|runtime"} > 0
              unless pool_factory_tasks_dropped_total offset 5m)
          )
          or increase(pool_factory_tasks_interrupted_total[5m]) > 0
          or increase(pool_factory_tasks_abandoned_total[5m]) > 0
          or increase(pool_factory_tasks_refused_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "Pool {{ $labels.pool }} has lost tasks"

  # Every process that uses a durable queue reports the same counts for it, hence `max`.
  - name: pool-factory-durable
    rules:
      - alert: QueueBacklogOld
        expr: max by (job, queue) (pool_factory_durable_oldest_due_seconds) > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Stored tasks of queue {{ $labels.queue }} have been due for over 5 minutes"

      - alert: QueueBacklogGrowing
        # Failing tasks that wait for a retry are not due, so only this rule sees them pile up.
        expr: max by (job, queue) (delta(pool_factory_durable_waiting[15m])) > 10000
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The backlog of queue {{ $labels.queue }} keeps growing"

      - alert: QueueHasDeadLetters
        expr: max by (job, queue) (pool_factory_durable_dead) > 0
        labels:
          severity: warning
        annotations:
          summary: "Queue {{ $labels.queue }} has dead letters"

      - alert: StoreFailing
        # While this fires, the counts above are out of date.
        expr: increase(pool_factory_durable_errors_total[2m]) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The database of the durable tasks keeps failing
