// The calls of libllama that are used, under their own names. Private to this folder.
#pragma once

#include <llama.h>

#include <string>
#include <vector>

#include "base/error.h"

// clang-format off
#define RATEIO_LLAMA_CALLS(X) \
  X(ggml_backend_dev_by_name) X(ggml_backend_dev_count) X(ggml_backend_load_all_from_path) \
  X(ggml_version) X(ggml_commit) X(llama_backend_init) X(llama_log_set) \
  X(llama_model_default_params) X(llama_model_load_from_file) X(llama_model_free) \
  X(llama_model_get_vocab) X(llama_model_chat_template) X(llama_model_meta_val_str) \
  X(llama_model_n_embd_out) X(llama_model_has_encoder) X(llama_model_has_decoder) \
  X(llama_model_is_recurrent) X(llama_model_is_hybrid) X(llama_model_is_diffusion) \
  X(llama_context_default_params) X(llama_init_from_model) X(llama_free) X(llama_decode) \
  X(llama_encode) X(llama_synchronize) X(llama_set_n_threads) X(llama_set_embeddings) \
  X(llama_get_logits_ith) X(llama_get_embeddings_ith) X(llama_get_embeddings_seq) \
  X(llama_get_memory) X(llama_memory_clear) X(llama_memory_seq_rm) X(llama_memory_seq_cp) \
  X(llama_state_seq_get_size) X(llama_state_seq_get_data) X(llama_state_seq_set_data) \
  X(llama_vocab_type) X(llama_vocab_n_tokens) X(llama_vocab_get_text) X(llama_vocab_get_attr) \
  X(llama_vocab_is_eog) X(llama_vocab_bos) X(llama_vocab_eos) X(llama_tokenize) \
  X(llama_token_to_piece) X(llama_chat_apply_template) X(llama_chat_builtin_templates) \
  X(llama_sampler_chain_default_params) X(llama_sampler_chain_init) X(llama_sampler_chain_add) \
  X(llama_sampler_init_temp) X(llama_sampler_init_top_k) X(llama_sampler_init_top_p) \
  X(llama_sampler_init_min_p) X(llama_sampler_init_dist) X(llama_sampler_init_grammar) \
  X(llama_sampler_init_grammar_lazy_patterns) X(llama_sampler_apply) X(llama_sampler_accept) \
  X(llama_model_n_swa) X(llama_memory_seq_pos_min) X(llama_sampler_clone) X(llama_sampler_free)
// clang-format on

namespace rateio::backend::llama {

struct Calls {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is an identifier
#define RATEIO_DECLARE(name) decltype(&::name) name = nullptr;
  RATEIO_LLAMA_CALLS(RATEIO_DECLARE)
#undef RATEIO_DECLARE

  // Of the runtimes that it was built with. Null where it has none.
  void (*run_in_team)(void (*work)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*place_in_team)() = nullptr;
  int (*limit_own_blas_threads)(int threads) = nullptr;
};

// From any thread. The library then stays for the life of the process.
Result<> open_library();
// Requires that open_library() has succeeded.
const Calls& calls();

// While it lives, it keeps what libllama logs on this thread, which is otherwise dropped. Sizes and
// the reasons for failures are told in no other way.
class Transcript {
 public:
  Transcript();
  Transcript(Transcript&&) = delete;
  ~Transcript();

  void add(ggml_log_level level, std::string_view text);

  // The lines that give a buffer's size.
  const std::vector<std::string>& buffers() const { return buffers_; }
  // The first error.
  bool has_reason() const { return !reason_.empty(); }
  std::string reason() const { return reason_.empty() ? "libllama gave no reason" : reason_; }

 private:
  std::vector<std::string> buffers_;
  std::string reason_;
};

}  // namespace rateio::backend::llama
