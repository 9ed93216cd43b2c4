# Prometheus alerts for pool-factory. operations.md explains those for pools, and runbook.md those for
# durable queues. alerts.test.yml tests them.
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
        # The counter leaves out work that was rescued or is stored, and losses that the application chose.
        expr: |
          increase(pool_factory_tasks_lost_total[5m]) > 0
          or
          (pool_factory_tasks_lost_total > 0 unless pool_factory_tasks_lost_total offset 5m)
        labels:
          severity: critical
        annotations:
          summary: "Pool {{ $labels.pool }} has lost tasks"

  # Every process that uses a durable queue reports the same gauges for it, hence `max`. Each counts
  # only its own attempts, hence `sum`.
  - name: pool-factory-durable
    rules:
      # This has a series only for the queues that are paused.
      - record: queue:durable_paused:max
        expr: max by (job, queue) (pool_factory_durable_paused) == 1

      - record: queue:durable_waiting:max
        expr: max by (job, queue) (pool_factory_durable_waiting)

      # The first clause counts what a new process did before its first scrape.
      - record: queue_outcome:durable_attempts:increase5m
        expr: |
          sum by (job, queue, outcome) (
            (pool_factory_durable_attempts_total unless pool_factory_durable_attempts_total offset 5m)
            or increase(pool_factory_durable_attempts_total[5m])
          )

      - alert: QueueFailing
        # Retries grow rare, and a task may be put off for hours. So the second clause keeps the alert
        # up while tasks wait for a retry and nothing succeeds. `for` is longer than the window, so
        # that a short outage passes unreported.
        expr: |
          (
            (sum by (job, queue) (queue_outcome:durable_attempts:increase5m{outcome!="succeeded"}) >= 3)
              / sum by (job, queue) (queue_outcome:durable_attempts:increase5m) > 0.5
            or
            (
              max by (job, queue) (ALERTS{alertname="QueueFailing"})
              and max by (job, queue) (pool_factory_durable_retrying) > 0
              unless on (job, queue) queue_outcome:durable_attempts:increase5m{outcome="succeeded"} > 0
            )
          )
          unless queue:durable_paused:max
        for: 7m
        labels:
          severity: critical
        annotations:
          summary: "Most attempts in queue {{ $labels.queue }} fail or are put off"

      - alert: QueueHandlerHung
        expr: |
          max by (job, queue) (pool_factory_durable_oldest_running_seconds) > 600
          unless queue:durable_paused:max
        labels:
          severity: warning
        annotations:
          summary: "A task of queue {{ $labels.queue }} has run for over 10 minutes"

      - alert: QueueUnserved
        # Without a replica, the claims of a process that died stay `running`.
        # When the last process that uses a queue ends, its series end too. The second clause then goes
        # by the last that was heard of the queue, for an hour.
        expr: |
          (
            (
              max by (job, queue) (pool_factory_durable_oldest_due_seconds) > 0
              or max by (job, queue) (pool_factory_durable_running) > 0
            )
            and max by (job, queue) (pool_factory_durable_replicas) == 0
            unless queue:durable_paused:max
          )
          or
          (
            last_over_time(queue:durable_waiting:max[1h]) > 0
            unless queue:durable_waiting:max
            unless last_over_time((max by (job, queue) (pool_factory_durable_paused))[1h:1m]) == 1
          )
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Queue {{ $labels.queue }} has tasks, and no replica serves it"

      - alert: ScheduleStopped
        # Only a process that declares a schedule reports it, and after `stop` it reports 0.
        expr: |
          max by (job, queue, schedule) (pool_factory_durable_schedule_overdue_seconds) > 300
          unless on (job, queue) queue:durable_paused:max
        labels:
          severity: warning
        annotations:
          summary: "Schedule {{ $labels.schedule }} of queue {{ $labels.queue }} is over 5 minutes late"

      - alert: QueueWaitsAfterCrashes
        # In a crash loop the gauge comes and goes with the process, and the window bridges that. `for` is
        # longer than the window, so that one crash whose tasks run again at once passes unreported.
        expr: |
          max by (job, queue) (max_over_time(pool_factory_durable_waiting_after_crash[5m])) > 0
          unless queue:durable_paused:max
        for: 7m
        labels:
          severity: warning
        annotations:
          summary: "Tasks of queue {{ $labels.queue }} wait because their process died"

      - alert: QueueBacklogOld
        expr: |
          max by (job, queue) (pool_factory_durable_oldest_due_seconds) > 300
          unless queue:durable_paused:max
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Stored tasks of queue {{ $labels.queue }} have been due for over 5 minutes"

      - alert: QueueBacklogGrowing
        # Failing tasks that wait for a retry are not due, so the rule above does not see them pile up.
        expr: |
          max by (job, queue) (delta(pool_factory_durable_waiting[15m])) > 10000
          unless queue:durable_paused:max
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
