# Do a chat model and an encoder on one device both keep their SLOs?
# For a server with the models chat and embed, with SEARCH_KEY and RESEARCH_KEY set as for it:
#   rateio load examples/load/chat.yaml --html report.html
#   rateio load examples/load/chat.yaml --search --scale assistant
price_per_hour: 0.05
streams:
  assistant:
    tenant: research
    model: chat
    key: env:RESEARCH_KEY
    slo: {first_token: 2s, next_token: 200ms}
    attainment: 90%
    # Made-up times and token counts.
    trace: chat.csv
    context: 512
  search:
    model: embed
    key: env:SEARCH_KEY
    slo: 100ms
    rate: 10
    length: 4..20
