# Does an online tenant keep its SLO beside another's batch job and bursts?
# For the README's rateio.yaml, with SEARCH_KEY and RESEARCH_KEY set as for the server:
#   rateio load examples/load/neighbours.yaml --html report.html
#   rateio load examples/load/neighbours.yaml --search --scale search
duration: 20s
price_per_hour: 0.05
streams:
  search:
    model: embed
    key: env:SEARCH_KEY
    slo: 50ms
    rate: 30
    length: 4..20
  reindex:
    tenant: research
    model: embed
    key: env:RESEARCH_KEY
    concurrency: 2
    rows: 16
    length: 128
    parameters: {class: batch}
  notebook:
    tenant: research
    model: embed
    key: env:RESEARCH_KEY
    arrivals: bursty
    rate: 100
