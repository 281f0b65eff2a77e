# The repository serves without this file, which lets texts of different lengths share a run.
repository: repository
models:
  minilm:
    pad:
      inputs: {input_ids: 0, attention_mask: 0, token_type_ids: 0}
      trim: [last_hidden_state]
