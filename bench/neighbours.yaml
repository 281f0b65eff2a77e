# Rateio's one config for every row of the neighbours suite, which fills in the path and the SLO.
tenants:
  online: {anonymous: true}
  flooder: {keys: [env:FLOODER_KEY]}
  job: {keys: [env:JOB_KEY], class: batch}
  major: {keys: [env:MAJOR_KEY], share: 3}
  minor: {keys: [env:MINOR_KEY], share: 1}
models:
  minilm:
    path: $PATH
    slo: $SLO
    pad:
      inputs: {input_ids: 0, attention_mask: 0, token_type_ids: 0}
      trim: [last_hidden_state]
