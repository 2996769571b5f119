# Prometheus alert rules for ggmltop --listen. Add this file to rule_files in prometheus.yml.
groups:
  - name: ggmltop
    rules:
      - alert: InferenceStalled
        expr: ggmltop_finding{id="stalled"} == 1
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.model }} on {{ $labels.instance }} is stuck in one step'
          description: Run ggmltop there to see where its threads are, and restart the engine.

      # The finding clears in a pause, though the memory stays taken.
      - alert: InferenceMemoryGrowing
        expr: max_over_time(ggmltop_finding{id="memory-growth"}[15m]) == 1
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.model }} on {{ $labels.instance }} will run out of memory'
          description: Run ggmltop there for the time left. For llama-server, lower --cache-ram.

      # Waiting clients show a queue that does not move; the waits show one that comes and goes.
      - alert: InferenceQueueing
        expr: >-
          avg_over_time(ggmltop_waiting_clients[2m]) >= 1 and ggmltop_up == 1
          or rate(ggmltop_queue_seconds_sum[5m]) / rate(ggmltop_queue_seconds_count[5m]) > 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Clients of {{ $labels.model }} on {{ $labels.instance }} wait behind others'
          description: Run ggmltop there to see whether they wait for a slot or for a long prompt.

      # The client gets an answer and no error, so nobody else will tell.
      - alert: InferenceTruncating
        expr: increase(ggmltop_truncated_tokens_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: 'Prompts to {{ $labels.model }} on {{ $labels.instance }} are cut short'
          description: Give it a larger context (num_ctx, or -c), or send less.

      # A finding is up only while the engine works, so the pauses between requests are bridged.
      - alert: InferenceSlow
        expr: >-
          max_over_time(ggmltop_finding{id!~"stalled|queueing|truncated|client-bound|memory-growth"}[5m]) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.model }} on {{ $labels.instance }} is slowed by {{ $labels.id }}'
          description: Run ggmltop there for the evidence, and for what to change.

      - alert: InferenceUnmeasured
        expr: ggmltop_engine_info{source="procfs", model!=""} == 1
        for: 10m
        labels:
          severity: info
        annotations:
          summary: 'The tokens of {{ $labels.model }} on {{ $labels.instance }} are not counted'
          description: The reason is in the log of ggmltop (journalctl -u ggmltop).

      - alert: GgmltopStale
        expr: timestamp(ggmltop_snapshot_timestamp_seconds) - ggmltop_snapshot_timestamp_seconds > 120
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: 'The figures from {{ $labels.instance }} are old'
          description: Either ggmltop has stopped measuring, or that machine's clock is behind.
