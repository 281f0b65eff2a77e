# The pool that ./run demo starts: an online service and two bad neighbours.
# It names no devices, so it runs on a card where there is one, and otherwise on the CPU.
tenants:
  search:
    keys: [env:SEARCH_KEY]
  # Its work takes whatever time the online tenants leave.
  audiobooks:
    keys: [env:AUDIOBOOKS_KEY]
    class: batch
  # Nothing here marks it out. It is about to flood the model that search uses.
  crawler:
    keys: [env:CRAWLER_KEY]

models:
  embed:
    path: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
    tenants: [search, crawler]
    slo: 100ms
  voice:
    path: hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx
    tenants: [audiobooks]
