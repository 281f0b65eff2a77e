# Rateio's one config for every row of the language suite, which fills in the paths and one SLO.
tenants:
  online: {anonymous: true}
  flooder: {keys: [env:FLOODER_KEY]}
  job: {keys: [env:JOB_KEY], class: batch}
models:
  chat:
    path: $CHAT
    slo: {first_token: 5s, next_token: $NEXT_TOKEN}
    # llama-server refuses nothing, so both do the same work.
    overload: queue
    context: 2048
    max_batch: 16
  minilm:
    path: $MINILM
    slo: 60ms
    overload: queue
