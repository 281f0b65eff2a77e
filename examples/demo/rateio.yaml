# The pool that ./run demo starts: three tenants and two forms of one sentence encoder.
# It names no devices, so it runs on a card where there is one, and otherwise on the CPU.
tenants:
  search:
    keys: [env:SEARCH_KEY]
  support:
    keys: [env:SUPPORT_KEY]
  archive:
    keys: [env:ARCHIVE_KEY]

models:
  # Two tenants share one copy of it, and their requests may share a batch.
  embed:
    path: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
    tenants: [search, support]
    slo: 100ms
  # Its answer would depend on its batch-mates, so the server runs it unbatched and says why.
  embed-int8:
    path: hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx
    tenants: [archive]
    slo: 250ms
