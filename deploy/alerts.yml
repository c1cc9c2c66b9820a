# Prometheus alert rules for Kollector. Set the thresholds to what your jobs may take.
groups:
  - name: kollector
    rules:
      - alert: KollectorDown
        expr: up{job="kollector"} == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: KollectorNeedsOperator
        expr: kollector_job_needs_operator == 1
        for: 2m
        annotations:
          summary: "{{ $labels.job_name }} will not go on by itself; run `kollector why {{ $labels.job_name }}`"
      - alert: KollectorOutage
        expr: kollector_job_held{cause="outage"}
        for: 5m
        annotations:
          summary: "The destination of {{ $labels.job_name }} is down; run `kollector why {{ $labels.job_name }}`"
      - alert: KollectorLagging
        expr: |
          kollector_job_lag_seconds > 900
          unless ignoring (cause) kollector_job_held{cause=~"paused|window|delay"}
        for: 10m
        annotations:
          summary: "{{ $labels.job_name }} is {{ $value | humanizeDuration }} behind"
      - alert: KollectorLeftPaused
        expr: kollector_job_held{cause=~"paused|intake_stopped"}
        for: 6h
        annotations:
          summary: "{{ $labels.job_name }} has been held by an operator for six hours"
      - alert: KollectorDeadLetters
        expr: sum by (job, job_name) (increase(kollector_job_dead_letters_total[15m])) > 0
        annotations:
          summary: "{{ $labels.job_name }} has given records up; run `kollector dead list {{ $labels.job_name }}`"
      - alert: KollectorErrandStalled
        expr: kollector_errand_backlog_records > 0 and changes(kollector_errand_backlog_records[30m]) == 0
        for: 30m
        annotations:
          summary: "A {{ $labels.kind }} of {{ $labels.job_name }} does not move; run `kollector status`"
      - alert: KollectorTriggersStuck
        expr: kollector_trigger_problems > 0
        for: 5m
        annotations:
          summary: "Triggers cannot fire; run `kollector status`"
      - alert: KollectorReloadRefused
        expr: kollector_reload_refused == 1
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} has refused its file, and may not start with it; run `kollector status`"
