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
        labels:
          severity: critical
        annotations:
          summary: "Pool {{ $labels.pool }} has lost accepted tasks"
