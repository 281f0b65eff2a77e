# What the metrics of export.py cannot tell.
prices: {L4: 0.80, A100-40GB: 3.00}   # of a card for an hour; these are made up
tenants:
  product: [retail, media]
workloads:
  # It runs vLLM, which takes 90% of a card unless it is told otherwise.
  retail/chat: {memory: 19GiB}
