groups:
  - name: turnlog
    rules:
      - alert: TurnlogProcessDown
        expr: up{job="turnlog"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: TurnlogNatsDown
        expr: turnlog_nats_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach NATS, so no run goes on."
      - alert: TurnlogPostgresDown
        expr: turnlog_postgres_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read Postgres. Runs go on, but lists and traces wait."
      - alert: TurnlogPartitionHalted
        expr: max(turnlog_halted_partitions and turnlog_nats_up == 1) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The log is behind Postgres, and takes no work. Run `turnlog rebuild`."
      - alert: TurnlogProjectorLagging
        expr: max by (partition) (turnlog_projector_lag_seconds) > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The rows of partition {{ $labels.partition }} are behind. Is a projector running?"
      - alert: TurnlogChangesHeldBack
        expr: max(turnlog_changes_lag_records) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Subscribers are not being told of changes. Is TURNLOG_CHANGES full?"
      - alert: TurnlogConversationSetAside
        expr: max(turnlog_set_aside_conversations) > 0
        labels: {severity: warning}
        annotations:
          summary: "A conversation cannot be folded. `turnlog verify` names it."
      - alert: TurnlogUnresolvedCalls
        expr: max(turnlog_unresolved_calls) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A tool may have taken effect. See `turnlog calls --unresolved`."
      - alert: TurnlogRunsFailing
        expr: >-
          sum by (agent) (rate(turnlog_runs_total{status="failed"}[10m]))
          / sum by (agent) (rate(turnlog_runs_total[10m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the runs of {{ $labels.agent }} fail."
      - alert: TurnlogToolFailing
        expr: >-
          sum by (tool) (rate(turnlog_calls_total{outcome="failed"}[10m]))
          / sum by (tool) (rate(turnlog_calls_total[10m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 25% of the calls of {{ $labels.tool }} fail."
      - alert: TurnlogSlowFirstText
        expr: >-
          histogram_quantile(0.95,
          sum by (le, model) (rate(turnlog_time_to_first_text_seconds_bucket[10m]))) > 15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} takes over 15 s to its first text."
      - alert: TurnlogCollectorAway
        expr: sum(rate(turnlog_span_export_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Spans are waiting for the trace collector."
      - alert: TurnlogSpansRefused
        expr: sum(increase(turnlog_spans_total{outcome="refused"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The trace collector refused spans, which are not sent again."
