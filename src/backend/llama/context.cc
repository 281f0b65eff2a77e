#include "backend/llama/context.h"

#include <array>

namespace rateio::backend::llama {
namespace {

constexpr int kAborted = 2;
// Kept cells are at most this part of those that would double the cost of a token.
constexpr uint32_t kKeptOneIn = 4;
// libllama attends to cells in blocks of this many. Less is quicker to compute again than to skip.
constexpr uint32_t kWorthKeeping = 256;

std::string metadata(const llama_model& model, const std::string& key) {
  std::array<char, 128> value{};
  calls().llama_model_meta_val_str(&model, key.c_str(), value.data(), value.size());
  return value.data();
}

ggml_type type_of(config::Language::CacheType type) {
  constexpr std::array kTypes{GGML_TYPE_F16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0};
  return kTypes.at(static_cast<size_t>(type));
}

}  // namespace

Context::Context(llama_model& model, const Layout& layout)
    : is_encoder_(layout.traits.is_encoder),
      is_recurrent_(calls().llama_model_is_recurrent(&model) ||
                    calls().llama_model_is_hybrid(&model)),
      vocabulary_size_(calls().llama_vocab_n_tokens(calls().llama_model_get_vocab(&model))),
      embedding_size_(calls().llama_model_n_embd_out(&model)),
      window_(calls().llama_model_n_swa(&model)),
      slots_(layout.traits.sequences, layout.traits.cells,
             layout.traits.attention_tokens / kKeptOneIn, kWorthKeeping) {}

Context::~Context() {
  if (handle_ != nullptr) calls().llama_free(handle_);
}

Result<std::unique_ptr<Context>> Context::make(llama_model& model, const Layout& layout) {
  std::unique_ptr<Context> made(new Context(model, layout));
  const std::string key = metadata(model, "general.architecture") + ".pooling_type";
  const int64_t pooling = std::strtol(metadata(model, key).c_str(), nullptr, 10);
  if (pooling == LLAMA_POOLING_TYPE_RANK) {
    return fail(Code::kUnsupported, "it is a reranker, and those are served only as ONNX");
  }
  if (pooling == LLAMA_POOLING_TYPE_CLS) made->pooling_ = Pooling::kFirst;
  if (pooling == LLAMA_POOLING_TYPE_LAST) made->pooling_ = Pooling::kLast;

  const language::Traits& traits = layout.traits;
  llama_context_params params = calls().llama_context_default_params();
  params.n_ctx = traits.cells;
  params.n_batch = params.n_ubatch = traits.chunk;
  params.n_seq_max = traits.sequences;
  params.n_threads = params.n_threads_batch = 1;
  params.type_k = params.type_v = type_of(layout.cache_type);
  params.kv_unified = params.swa_full = params.no_perf = true;
  params.embeddings = traits.is_encoder;
  // Left to itself, libllama turns it off for 32 sequences or more where the host has layers.
  if (layout.host.layers > 0) params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
  // libllama pools only within one step, and a decoder's prompt may take many.
  params.pooling_type = LLAMA_POOLING_TYPE_NONE;
  if (traits.is_encoder) {
    params.pooling_type = pooling > 0 ? LLAMA_POOLING_TYPE_UNSPECIFIED : LLAMA_POOLING_TYPE_MEAN;
  }
  params.abort_callback = [](void* stop) {
    return static_cast<const std::stop_token*>(stop)->stop_requested();
  };
  params.abort_callback_data = &made->stop_;
  made->handle_ = calls().llama_init_from_model(&model, params);
  if (made->handle_ == nullptr) return fail(Code::kInvalid, "its KV cache cannot be made");
  made->memory_ = calls().llama_get_memory(made->handle_);
  return made;
}

void Context::use_threads(int threads) { calls().llama_set_n_threads(handle_, threads, threads); }

void Context::cut(uint32_t slot, uint32_t size) {
  if (memory_ == nullptr) return;
  calls().llama_memory_seq_rm(memory_, static_cast<int>(slot), static_cast<int>(size), -1);
}

Result<uint32_t> Context::open(TenantId tenant, std::span<const Token> prefix) {
  // Cells that have left a sliding window may have been given to others.
  const auto is_whole = [&](uint32_t slot, uint32_t tokens) {
    const llama_pos first = calls().llama_memory_seq_pos_min(memory_, static_cast<int>(slot));
    return first <= std::max(0, static_cast<int>(tokens) - window_);
  };
  const auto opening = slots_.open(tenant, is_recurrent_ ? prefix.first(0) : prefix, is_whole);
  if (!opening) return fail(Code::kInternal, "it has more sequences than slots");
  const auto [slot, kept, source, reused] = *opening;
  cut(slot, kept);
  if (kept < reused) {
    calls().llama_memory_seq_cp(memory_, static_cast<int>(source), static_cast<int>(slot), 0,
                                static_cast<int>(reused));
  }
  return slot;
}

void Context::close(uint32_t slot, bool keep) {
  keep = keep && !is_recurrent_ && !is_encoder_;
  slots_.close(slot, keep);
  if (!keep) cut(slot, 0);
}

void Context::make_room(uint32_t cells) {
  for (const uint32_t slot : slots_.make_room(cells)) cut(slot, 0);
}

std::vector<uint8_t> Context::save(uint32_t slot) try {
  const auto id = static_cast<int>(slot);
  std::vector<uint8_t> cells(calls().llama_state_seq_get_size(handle_, id));
  cells.resize(calls().llama_state_seq_get_data(handle_, cells.data(), cells.size(), id));
  return cells;
} catch (const std::bad_alloc&) {
  return {};
}

void Context::restore(uint32_t slot, std::span<const uint8_t> cells,
                      std::span<const Token> tokens) {
  make_room(tokens.size());
  const auto id = static_cast<int>(slot);
  if (calls().llama_state_seq_set_data(handle_, cells.data(), cells.size(), id) > 0) {
    slots_.append(slot, tokens);
  } else {
    cut(slot, 0);
  }
}

Result<> Context::compute(std::span<const Slice> slices, bool embeds, const std::stop_token& stop) {
  std::vector<Token> tokens;
  std::vector<llama_pos> positions;
  std::vector<llama_seq_id> ids;
  std::vector<int8_t> outputs;
  for (const Slice& slice : slices) {
    auto position = static_cast<llama_pos>(size(slice.slot));
    for (const Token token : slice.tokens) {
      tokens.push_back(token);
      positions.push_back(position++);
      ids.push_back(static_cast<llama_seq_id>(slice.slot));
      outputs.push_back(embeds || slice.wants_all_logits ? 1 : 0);
    }
    if (slice.wants_logits) outputs.back() = 1;
  }
  std::vector<int32_t> ones(tokens.size(), 1);
  std::vector<llama_seq_id*> id_lists;
  id_lists.reserve(ids.size());
  for (llama_seq_id& id : ids) id_lists.push_back(&id);
  const llama_batch batch{.n_tokens = static_cast<int32_t>(tokens.size()),
                          .token = tokens.data(),
                          .pos = positions.data(),
                          .n_seq_id = ones.data(),
                          .seq_id = id_lists.data(),
                          .logits = outputs.data()};

  make_room(tokens.size());
  calls().llama_set_embeddings(handle_, embeds);
  stop_ = is_recurrent_ ? std::stop_token() : stop;
  const int status =
      (memory_ == nullptr ? calls().llama_encode : calls().llama_decode)(handle_, batch);
  // A card would otherwise go on into the next run's time.
  calls().llama_synchronize(handle_);
  for (const Slice& slice : slices) {
    status == 0 ? slots_.append(slice.slot, slice.tokens) : cut(slice.slot, size(slice.slot));
  }
  if (status == 0) return {};
  if (status == kAborted) return fail(Code::kCancelled, "the run was cancelled");
  return fail(Code::kInternal, "libllama could not compute a step (status {})", status);
}

std::span<float> Context::logits(size_t place) const {
  float* data = calls().llama_get_logits_ith(handle_, static_cast<int32_t>(place));
  return {data, data != nullptr ? vocabulary_size_ : 0};
}

std::span<const float> Context::state(size_t place) const {
  const float* data = calls().llama_get_embeddings_ith(handle_, static_cast<int32_t>(place));
  return {data, data != nullptr ? embedding_size_ : 0};
}

std::span<const float> Context::embedding(uint32_t slot) const {
  const float* data = calls().llama_get_embeddings_seq(handle_, static_cast<int>(slot));
  return {data, data != nullptr ? embedding_size_ : 0};
}

}  // namespace rateio::backend::llama
