# For promtool test rules: each alert fires when it should, and not for what merely resembles it.
rule_files:
  - ../service/alerts.yml
evaluation_interval: 15s

tests:
  - name: a stall that lasts
    interval: 15s
    input_series:
      - series: ggmltop_finding{instance="a", model="hung", id="stalled"}
        values: 1x80 stale
      - series: ggmltop_finding{instance="a", model="brief", id="stalled"}
        values: 1 1 stale
    alert_rule_test:
      - { eval_time: 15s, alertname: InferenceStalled }
      - eval_time: 1m
        alertname: InferenceStalled
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, model: hung, id: stalled }
            exp_annotations:
              summary: hung on a is stuck in one step
              description: Run ggmltop there to see where its threads are, and restart the engine.
      - { eval_time: 18m, alertname: InferenceSlow }
      - { eval_time: 21m, alertname: InferenceStalled }

  - name: memory that grows, which slows nothing
    interval: 1m
    input_series:
      - series: ggmltop_finding{instance="a", model="m", id="memory-growth"}
        values: 1x20 stale
    alert_rule_test:
      - eval_time: 15s
        alertname: InferenceMemoryGrowing
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: m, id: memory-growth }
            exp_annotations:
              summary: m on a will run out of memory
              description: Run ggmltop there for the time left. For llama-server, lower --cache-ram.
      - { eval_time: 19m, alertname: InferenceSlow }
      - { eval_time: 37m, alertname: InferenceMemoryGrowing }

  - name: a queue that stands, long waits that no scrape sees, and a burst
    interval: 15s
    input_series:
      - { series: 'ggmltop_up{instance="a", model="standing"}', values: 1x40 0x20 }
      - { series: 'ggmltop_waiting_clients{instance="a", model="standing"}', values: 3x40 stale }
      - { series: 'ggmltop_queue_seconds_sum{instance="a", model="unseen"}', values: 0+8x20 160x40 }
      - { series: 'ggmltop_queue_seconds_count{instance="a", model="unseen"}', values: 0+1x20 20x40 }
      - { series: 'ggmltop_up{instance="a", model="burst"}', values: 1x60 }
      - { series: 'ggmltop_waiting_clients{instance="a", model="burst"}', values: 6x3 0x56 }
      - { series: 'ggmltop_queue_seconds_sum{instance="a", model="burst"}', values: 0+2x60 }
      - { series: 'ggmltop_queue_seconds_count{instance="a", model="burst"}', values: 0+1x60 }
    alert_rule_test:
      - { eval_time: 4m, alertname: InferenceQueueing }
      - eval_time: 6m
        alertname: InferenceQueueing
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: standing }
            exp_annotations:
              summary: Clients of standing on a wait behind others
              description: Run ggmltop there to see whether they wait for a slot or for a long prompt.
          - exp_labels: { severity: warning, instance: a, model: unseen }
            exp_annotations:
              summary: Clients of unseen on a wait behind others
              description: Run ggmltop there to see whether they wait for a slot or for a long prompt.
      - { eval_time: 11m, alertname: InferenceQueueing }

  - name: a finding that returns with each request, and one that passes
    interval: 1m
    input_series:
      - series: ggmltop_finding{instance="a", model="m", id="cpu-quota"}
        values: 1 stale _ 1 stale _ 1 stale _ 1 stale _ 1 stale _ 1 stale _ 1 stale
      - series: ggmltop_finding{instance="a", model="m", id="contention"}
        values: 1x5 stale
      - { series: 'ggmltop_finding{instance="a", model="m", id="client-bound"}', values: 1x25 }
    alert_rule_test:
      - { eval_time: 14m, alertname: InferenceSlow }
      - eval_time: 17m
        alertname: InferenceSlow
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: m, id: cpu-quota }
            exp_annotations:
              summary: m on a is slowed by cpu-quota
              description: Run ggmltop there for the evidence, and for what to change.
      - { eval_time: 17m, alertname: InferenceStalled }
      - { eval_time: 25m, alertname: InferenceSlow }

  - name: one prompt that is cut short
    interval: 1m
    input_series:
      - { series: 'ggmltop_truncated_tokens_total{instance="a", model="m"}', values: 0x5 1246x30 }
    alert_rule_test:
      - { eval_time: 5m, alertname: InferenceTruncating }
      - eval_time: 7m
        alertname: InferenceTruncating
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: m }
            exp_annotations:
              summary: Prompts to m on a are cut short
              description: Give it a larger context (num_ctx, or -c), or send less.
      - { eval_time: 25m, alertname: InferenceTruncating }

  - name: an engine without probes, and a monitor that has stopped
    interval: 1m
    input_series:
      - { series: 'ggmltop_engine_info{instance="a", model="m", source="procfs"}', values: 1x15 }
      - { series: 'ggmltop_engine_info{instance="a", source="procfs"}', values: 1x15 }
      - { series: 'ggmltop_engine_info{instance="b", model="m", source="bpf"}', values: 1x15 }
      - { series: 'ggmltop_snapshot_timestamp_seconds{instance="a", model="m"}', values: 0+60x15 }
      - { series: 'ggmltop_snapshot_timestamp_seconds{instance="b", model="m"}', values: 0x15 }
    alert_rule_test:
      - { eval_time: 2m, alertname: GgmltopStale }
      - { eval_time: 9m, alertname: InferenceUnmeasured }
      - eval_time: 11m
        alertname: InferenceUnmeasured
        exp_alerts:
          - exp_labels: { severity: info, instance: a, model: m, source: procfs }
            exp_annotations:
              summary: The tokens of m on a are not counted
              description: The reason is in the log of ggmltop (journalctl -u ggmltop).
      - eval_time: 11m
        alertname: GgmltopStale
        exp_alerts:
          - exp_labels: { severity: warning, instance: b, model: m }
            exp_annotations:
              summary: The figures from b are old
              description: Either ggmltop has stopped measuring, or that machine's clock is behind.
