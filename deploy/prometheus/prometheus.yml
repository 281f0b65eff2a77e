# Scrapes one pool, whose metrics port has TLS and asks for a key. Paths start at this file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  # A job for each pool, with "rateio" in its name. Its targets are the replicas.
  - job_name: rateio
    static_configs:
      - targets: [localhost:8002]
    # Leave this out where the server has no metrics_keys.
    authorization:
      credentials_file: metrics.key
    # Leave these out where it has no tls.
    scheme: https
    tls_config:
      ca_file: ca.pem
