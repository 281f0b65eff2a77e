# The pool that `rateio demo` starts: two online services and two bad neighbours.
# It names no devices, so it runs on a card where there is one, and otherwise on the CPU.
admin_keys: [env:ADMIN_KEY]
billing: {price_per_hour: 2.50}   # an example

tenants:
  search:
    keys: [env:SEARCH_KEY]
  assistant:
    keys: [env:ASSISTANT_KEY]
  # Its work takes whatever time the online tenants leave.
  audiobooks:
    keys: [env:AUDIOBOOKS_KEY]
    class: batch
    quota: {monthly_budget: 5}
  # Nothing here marks it out. It is about to flood the model that search uses.
  crawler:
    keys: [env:CRAWLER_KEY]

models:
  embed:
    path: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
    tenants: [search, crawler]
    slo: 100ms
  chat:
    # The demo fills in the file that smollm2.py makes.
    path: $CHAT
    tenants: [assistant]
    slo: {first_token: 2s, next_token: 250ms}
    context: 2048
    max_batch: 4
  voice:
    path: hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx
    tenants: [audiobooks]
