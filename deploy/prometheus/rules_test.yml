# Run with `promtool test rules rules_test.yml`. Series have a sample a minute.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a fast burn fires while it lasts
    interval: 1m
    input_series:
      # A fifth miss for an hour, and then none.
      - {series: 'rateio_slo_requests_total{tenant="hurt", model="m"}', values: 0+100x120}
      - {series: 'rateio_slo_misses_total{tenant="hurt", model="m", cause="own_load"}', values: 0+10x60 600+0x59}
      - {series: 'rateio_slo_misses_total{tenant="hurt", model="m", cause="slow_run"}', values: 0+10x60 600+0x59}
      - {series: 'rateio_requests_total{tenant="hurt", model="m", outcome="over_quota"}', values: 0+0x120}
      # Half miss, all by its own quota.
      - {series: 'rateio_slo_requests_total{tenant="greedy", model="m"}', values: 0+100x120}
      - {series: 'rateio_slo_misses_total{tenant="greedy", model="m", cause="own_load"}', values: 0+50x120}
      - {series: 'rateio_slo_misses_total{tenant="greedy", model="m", cause="slow_run"}', values: 0+0x120}
      - {series: 'rateio_requests_total{tenant="greedy", model="m", outcome="over_quota"}', values: 0+50x120}
      # All miss, but they are too few to tell.
      - {series: 'rateio_slo_requests_total{tenant="rare", model="m"}', values: 0+0.1x120}
      - {series: 'rateio_slo_misses_total{tenant="rare", model="m", cause="own_load"}', values: 0+0x120}
      - {series: 'rateio_slo_misses_total{tenant="rare", model="m", cause="slow_run"}', values: 0+0.1x120}
      - {series: 'rateio_requests_total{tenant="rare", model="m", outcome="over_quota"}', values: 0+0x120}
      # All miss for three minutes.
      - {series: 'rateio_slo_requests_total{tenant="blip", model="m"}', values: 0+100x120}
      - {series: 'rateio_slo_misses_total{tenant="blip", model="m", cause="own_load"}', values: 0+0x120}
      - {series: 'rateio_slo_misses_total{tenant="blip", model="m", cause="slow_run"}', values: 0+0x55 100 200 300+0x62}
      - {series: 'rateio_requests_total{tenant="blip", model="m", outcome="over_quota"}', values: 0+0x120}
    alert_rule_test:
      - eval_time: 60m
        alertname: RateioSloFastBurn
        exp_alerts:
          - exp_labels: {severity: critical, tenant: hurt, model: m}
            exp_annotations:
              summary: hurt missed the SLO of m in 20% of requests over an hour
              action: See the cause in rateio_slo_misses_total.
      - {eval_time: 67m, alertname: RateioSloFastBurn, exp_alerts: []}

  - name: a slow burn fires only its own alert
    interval: 1m
    input_series:
      - {series: 'rateio_slo_requests_total{tenant="hurt", model="m"}', values: 0+100x420}
      - {series: 'rateio_slo_misses_total{tenant="hurt", model="m", cause="own_load"}', values: 0+0x420}
      - {series: 'rateio_slo_misses_total{tenant="hurt", model="m", cause="slow_run"}', values: 0+8x360 2880+0x59}
      - {series: 'rateio_requests_total{tenant="hurt", model="m", outcome="over_quota"}', values: 0+0x420}
      - {series: 'rateio_slo_requests_total{tenant="fine", model="m"}', values: 0+100x420}
      - {series: 'rateio_slo_misses_total{tenant="fine", model="m", cause="own_load"}', values: 0+0x420}
      - {series: 'rateio_slo_misses_total{tenant="fine", model="m", cause="slow_run"}', values: 0+5x420}
      - {series: 'rateio_requests_total{tenant="fine", model="m", outcome="over_quota"}', values: 0+0x420}
    alert_rule_test:
      - eval_time: 6h
        alertname: RateioSloSlowBurn
        exp_alerts:
          - exp_labels: {severity: warning, tenant: hurt, model: m}
            exp_annotations:
              summary: hurt missed the SLO of m in 8% of requests over six hours
              action: See the cause in rateio_slo_misses_total.
      - {eval_time: 6h, alertname: RateioSloFastBurn, exp_alerts: []}
      - {eval_time: 380m, alertname: RateioSloSlowBurn, exp_alerts: []}

  - name: a noisy neighbour is named with its victim
    interval: 1m
    input_series:
      - {series: 'rateio_slo_requests_total{tenant="search", model="m"}', values: 0+100x20}
      - {series: 'rateio_slo_misses_total{tenant="search", model="m", cause="own_load"}', values: 0+0x20}
      - {series: 'rateio_slo_misses_total{tenant="search", model="m", cause="neighbour"}', values: 0+5x20}
      - {series: 'rateio_requests_total{tenant="search", model="m", outcome="over_quota"}', values: 0+0x20}
      - {series: 'rateio_waiting_seconds_total{tenant="search", holder="search"}', values: 0+50x20}
      - {series: 'rateio_waiting_seconds_total{tenant="search", holder="flood"}', values: 0+9x20}
      - {series: 'rateio_waiting_seconds_total{tenant="search", holder="quiet"}', values: 0+1x20}
      # It waits as much, but within its SLO.
      - {series: 'rateio_slo_requests_total{tenant="patient", model="m"}', values: 0+100x20}
      - {series: 'rateio_slo_misses_total{tenant="patient", model="m", cause="own_load"}', values: 0+0x20}
      - {series: 'rateio_slo_misses_total{tenant="patient", model="m", cause="neighbour"}', values: 0+0x20}
      - {series: 'rateio_requests_total{tenant="patient", model="m", outcome="over_quota"}', values: 0+0x20}
      - {series: 'rateio_waiting_seconds_total{tenant="patient", holder="flood"}', values: 0+9x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: RateioNoisyNeighbour, exp_alerts: []}
      - eval_time: 20m
        alertname: RateioNoisyNeighbour
        exp_alerts:
          - exp_labels: {severity: warning, tenant: search, holder: flood}
            exp_annotations:
              summary: flood makes search miss its SLO, and causes 90% of its wait for others
              action: Raise the tenant's share, or give the holder a lower class or a quota.

  - name: thrashing takes both evictions and time
    interval: 1m
    input_series:
      - {series: 'rateio_model_load_seconds_total{instance="small"}', values: 0+30x30}
      - {series: 'rateio_model_unloads_total{instance="small", reason="evicted"}', values: 0+5x30}
      - {series: 'rateio_model_load_seconds_total{instance="quick"}', values: 0+1x30}
      - {series: 'rateio_model_unloads_total{instance="quick", reason="evicted"}', values: 0+5x30}
      - {series: 'rateio_model_load_seconds_total{instance="idle"}', values: 0+30x30}
      - {series: 'rateio_model_unloads_total{instance="idle", reason="idle"}', values: 0+5x30}
    alert_rule_test:
      - {eval_time: 5m, alertname: RateioThrashing, exp_alerts: []}
      - eval_time: 30m
        alertname: RateioThrashing
        exp_alerts:
          - exp_labels: {severity: warning, instance: small}
            exp_annotations:
              summary: small keeps evicting models, and loads for 50% of the time
              action: Add memory, raise quota.memory, or move models to another pool.

  - name: a budget warns and then runs out
    interval: 1m
    input_series:
      - {series: 'rateio_month_cost{tenant="ads"}', values: 0+10x10 0}
      - {series: 'rateio_month_budget{tenant="ads"}', values: 100+0x11}
      - {series: 'rateio_month_cost{tenant="unlimited"}', values: 500+0x11}
    alert_rule_test:
      - {eval_time: 7m, alertname: RateioBudgetNearlySpent, exp_alerts: []}
      - eval_time: 8m
        alertname: RateioBudgetNearlySpent
        exp_alerts:
          - exp_labels: {severity: warning, tenant: ads}
            exp_annotations:
              summary: ads has spent 80% of its monthly budget
              action: Tell the tenant, or raise quota.monthly_budget and reload.
      - {eval_time: 9m, alertname: RateioBudgetSpent, exp_alerts: []}
      - {eval_time: 10m, alertname: RateioBudgetNearlySpent, exp_alerts: []}
      - eval_time: 10m
        alertname: RateioBudgetSpent
        exp_alerts:
          - exp_labels: {severity: critical, tenant: ads}
            exp_annotations:
              summary: ads has spent its monthly budget
              action: Unless it has over_budget set to warn, it is refused until the month ends or the budget is raised.
      - {eval_time: 11m, alertname: RateioBudgetSpent, exp_alerts: []}

  - name: each fault of a server fires its alert
    interval: 1m
    input_series:
      - {series: 'rateio_ledger_healthy{instance="a"}', values: 1 1 0+0x10}
      - {series: 'rateio_config_reload_refused{instance="a"}', values: 0 0 1+0x10}
      - {series: 'rateio_rollout_state{model="m", version="2", state="running"}', values: 1 1 0+0x10}
      - {series: 'rateio_rollout_state{model="m", version="2", state="rolled_back"}', values: 0 0 1+0x10}
      - {series: 'rateio_card_lost{instance="a", device="gpu0"}', values: 0 0 1+0x10}
      - {series: 'up{job="rateio", instance="a"}', values: 1 1 0+0x10}
      - {series: 'rateio_upstream_up{instance="a", upstream="vllm:8000"}', values: 1 1 0+0x10}
      - {series: 'up{job="ml/prod-rateio", instance="c"}', values: 1 1 0+0x10}
      - {series: 'up{job="other", instance="b"}', values: 0+0x12}
    alert_rule_test:
      - {eval_time: 2m, alertname: RateioLedgerFailing, exp_alerts: []}
      - {eval_time: 6m, alertname: RateioReloadRefused, exp_alerts: []}
      - {eval_time: 1m, alertname: RateioRolloutRolledBack, exp_alerts: []}
      - {eval_time: 1m, alertname: RateioDeviceLost, exp_alerts: []}
      - {eval_time: 3m, alertname: RateioDown, exp_alerts: []}
      - {eval_time: 3m, alertname: RateioUpstreamDown, exp_alerts: []}
      - eval_time: 3m
        alertname: RateioLedgerFailing
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a cannot write its ledger
              action: The log says why. Mend the disk before restarting, or the unwritten usage is lost.
      - eval_time: 7m
        alertname: RateioReloadRefused
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a refused its new config, and serves the old one
              action: The log says why. Mend the file and reload, since a restart may fail on it too.
      - eval_time: 2m
        alertname: RateioRolloutRolledBack
        exp_alerts:
          - exp_labels: {severity: warning, model: m, version: "2", state: rolled_back}
            exp_annotations:
              summary: Version 2 of m was rolled back
              action: rateio rollout says why. Remove the canary from the config, or try another version.
      - eval_time: 2m
        alertname: RateioDeviceLost
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, device: gpu0}
            exp_annotations:
              summary: a has lost gpu0
              action: Look for Xid errors in the kernel's log. Restart the server once the card is back.
      - eval_time: 4m
        alertname: RateioUpstreamDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, upstream: "vllm:8000"}
            exp_annotations:
              summary: a cannot use a server of vllm:8000
              action: The log says which check it fails. Its models fail once they have no other server.
      - eval_time: 4m
        alertname: RateioDown
        exp_alerts:
          - exp_labels: {severity: critical, job: rateio, instance: a}
            exp_annotations:
              summary: a cannot be scraped
              action: Prometheus's page of targets tells a dead server from a wrong key or certificate.
          - exp_labels: {severity: critical, job: ml/prod-rateio, instance: c}
            exp_annotations:
              summary: c cannot be scraped
              action: Prometheus's page of targets tells a dead server from a wrong key or certificate.

  - name: a certificate warns a week ahead
    interval: 1m
    input_series:
      - {series: 'rateio_tls_certificate_expiry_timestamp_seconds{instance="a"}', values: 604900+0x5}
    alert_rule_test:
      - {eval_time: 1m, alertname: RateioCertificateExpiring, exp_alerts: []}
      - eval_time: 2m
        alertname: RateioCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The certificate of a has less than a week left
              action: Replace its files. The server follows them with no restart.
