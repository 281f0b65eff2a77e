# Where does latency turn upward, and what becomes of the requests beyond that?
#   rateio load examples/load/ramp.yaml --html report.html
duration: 30s
streams:
  search:
    model: embed
    key: env:SEARCH_KEY
    slo: 50ms
    rate: 10..1000
