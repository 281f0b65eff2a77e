# docs/alerts.md explains each alert. Check a change with `promtool test rules rules_test.yml`.
groups:
  - name: rateio-slo
    rules:
      - record: tenant_model:rateio_slo_requests:rate5m
        expr: sum by (job, tenant, model) (rate(rateio_slo_requests_total[5m]))

      # A refusal for the tenant's own quota is a miss by own_load, but no reason to wake anyone.
      - record: tenant_model:rateio_slo_misses:rate5m
        expr: |
          sum by (job, tenant, model) (rate(rateio_slo_misses_total{cause!="own_load"}[5m]))
          + clamp_min(
              sum by (job, tenant, model) (rate(rateio_slo_misses_total{cause="own_load"}[5m]))
              - sum by (job, tenant, model) (rate(rateio_requests_total{outcome="over_quota"}[5m])),
              0)

      # Without the time that a tenant waited behind itself.
      - record: tenant_holder:rateio_waiting_seconds:rate5m
        expr: |
          sum by (job, tenant, holder) (rate(rateio_waiting_seconds_total[5m]))
          unless
          label_replace(count by (job, tenant) (rateio_waiting_seconds_total),
                        "holder", "$1", "tenant", "(.*)")

      # An SLO allows 1% of misses. The long window shows that enough of that is gone to matter,
      # and the short one that it is still going.
      - alert: RateioSloFastBurn
        expr: |
          sum_over_time(tenant_model:rateio_slo_misses:rate5m[1h])
            / sum_over_time(tenant_model:rateio_slo_requests:rate5m[1h]) > 14.4 * 0.01
          and
          tenant_model:rateio_slo_misses:rate5m / tenant_model:rateio_slo_requests:rate5m > 14.4 * 0.01
          and
          sum by (job, tenant, model) (increase(rateio_slo_misses_total[1h])) >= 10
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.tenant }} missed the SLO of {{ $labels.model }} in {{ $value | humanizePercentage }} of requests over an hour'
          action: See the cause in rateio_slo_misses_total.

      - alert: RateioSloSlowBurn
        expr: |
          sum_over_time(tenant_model:rateio_slo_misses:rate5m[6h])
            / sum_over_time(tenant_model:rateio_slo_requests:rate5m[6h]) > 6 * 0.01
          and
          sum_over_time(tenant_model:rateio_slo_misses:rate5m[30m])
            / sum_over_time(tenant_model:rateio_slo_requests:rate5m[30m]) > 6 * 0.01
          and
          sum by (job, tenant, model) (increase(rateio_slo_misses_total[6h])) >= 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.tenant }} missed the SLO of {{ $labels.model }} in {{ $value | humanizePercentage }} of requests over six hours'
          action: See the cause in rateio_slo_misses_total.

      - alert: RateioNoisyNeighbour
        expr: |
          tenant_holder:rateio_waiting_seconds:rate5m
            / ignoring (holder) group_left
              sum without (holder) (tenant_holder:rateio_waiting_seconds:rate5m) >= 0.25
          and on (job, tenant)
          sum by (job, tenant) (rate(rateio_slo_misses_total{cause="neighbour"}[5m]))
            / sum by (job, tenant) (tenant_model:rateio_slo_requests:rate5m) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.holder }} makes {{ $labels.tenant }} miss its SLO, and causes {{ $value | humanizePercentage }} of its wait for others'
          action: Raise the tenant's share, or give the holder a lower class or a quota.

  - name: rateio-server
    rules:
      - alert: RateioThrashing
        expr: |
          sum by (job, instance) (rate(rateio_model_load_seconds_total[10m])) > 0.1
          and
          sum by (job, instance) (increase(rateio_model_unloads_total{reason=~"evicted|quota"}[10m])) >= 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} keeps evicting models, and loads for {{ $value | humanizePercentage }} of the time'
          action: Add memory, raise quota.memory, or move models to another pool.

      - alert: RateioBudgetNearlySpent
        expr: rateio_month_cost / rateio_month_budget >= 0.8 < 1
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.tenant }} has spent {{ $value | humanizePercentage }} of its monthly budget'
          action: Tell the tenant, or raise quota.monthly_budget and reload.

      - alert: RateioBudgetSpent
        expr: rateio_month_cost >= rateio_month_budget
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.tenant }} has spent its monthly budget'
          action: Unless it has over_budget set to warn, it is refused until the month ends or the budget is raised.

      - alert: RateioLedgerFailing
        expr: rateio_ledger_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot write its ledger'
          action: The log says why. Mend the disk before restarting, or the unwritten usage is lost.

      - alert: RateioReloadRefused
        expr: rateio_config_reload_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} refused its new config, and serves the old one'
          action: The log says why. Mend the file and reload, since a restart may fail on it too.

      - alert: RateioRolloutRolledBack
        expr: rateio_rollout_state{state="rolled_back"} == 1
        labels: {severity: warning}
        annotations:
          summary: 'Version {{ $labels.version }} of {{ $labels.model }} was rolled back'
          action: rateio rollout says why. Remove the canary from the config, or try another version.

      - alert: RateioDeviceLost
        expr: rateio_card_lost == 1
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} has lost {{ $labels.device }}'
          action: Look for Xid errors in the kernel's log. Restart the server once the card is back.

      - alert: RateioUpstreamDown
        expr: rateio_upstream_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot use a server of {{ $labels.upstream }}'
          action: The log says which check it fails. Its models fail once they have no other server.

      - alert: RateioCertificateExpiring
        expr: rateio_tls_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: 'The certificate of {{ $labels.instance }} has less than a week left'
          action: Replace its files. The server follows them with no restart.

      - alert: RateioDown
        # A PodMonitor's job is NAMESPACE/NAME.
        expr: up{job=~".*rateio.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot be scraped'
          action: Prometheus's page of targets tells a dead server from a wrong key or certificate.
