# Example alerts for a chief that runs with --prometheus. Add this file to `rule_files`, and scrape
# the chief under the job name "gatherd".
groups:
  - name: gatherd
    rules:
      - alert: GatherdChiefDown
        expr: up{job="gatherd"} == 0
        for: 2m
        annotations:
          summary: "The chief at {{ $labels.instance }} has stopped or cannot be reached"
      - alert: GatherdRankLost
        expr: gatherd_rank_state{state=~"lost|silent"} == 1
        for: 30s
        annotations:
          summary: "Rank {{ $labels.rank }} on {{ $labels.host }} is {{ $labels.state }}"
      - alert: GatherdRootCause
        expr: gatherd_finding{kind=~"died|raised|frozen|stuck|mismatch", certain="true"} == 1
        annotations:
          summary: "Rank {{ $labels.rank }} has stopped the job: {{ $labels.kind }}"
      - alert: GatherdJobUnhealthy
        expr: gatherd_healthy == 0
        for: 5m
        annotations:
          summary: "The job is stuck, has failed or has lost rows; `gatherd status --stacks` says why"
      - alert: GatherdMetricIsNaN
        expr: gatherd_metric != gatherd_metric
        annotations:
          summary: "{{ $labels.key }} is NaN in phase {{ $labels.phase }}"
      - alert: GatherdStraggler
        expr: gatherd_straggler_seconds > 0
        for: 10m
        annotations:
          summary: "Rank {{ $labels.rank }} stays slow in {{ $labels.section }}"
      - alert: GatherdDropsCalls
        expr: increase(gatherd_dropped_calls_total[10m]) > 0
        annotations:
          summary: "Ranks are dropping calls of log"
      - alert: GatherdRefusesConnections
        expr: increase(gatherd_refusals_total[10m]) > 10
        annotations:
          summary: "The chief is turning connections or messages away"
