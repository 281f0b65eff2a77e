#include "backend/llama/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "backend/llama/player.h"
#include "backend/llama/prompter.h"
#include "backend/llama/team.h"
#include "base/text.h"
#include "device/cpu/cores.h"
#include "device/cuda/context.h"

namespace rateio::backend::llama {
namespace {

struct FreeModel {
  void operator()(llama_model* model) const { calls().llama_model_free(model); }
};
using ModelHandle = std::unique_ptr<llama_model, FreeModel>;

// As libllama names it. Empty for cores.
std::string name_of(const device::Device& device) {
  return device.cuda_index ? fmt::format("CUDA{}", *device.cuda_index) : "";
}

Result<ModelHandle> read_weights(const std::filesystem::path& file, const Layout& layout,
                                 std::span<const device::Device> devices, std::stop_token stop) {
  llama_model_params params = calls().llama_model_default_params();
  std::vector<ggml_backend_dev_t> cards;
  std::vector<float> split;
  params.n_gpu_layers = 0;
  for (const Layout::Part& part : layout.parts) {
    const device::Device& device = devices[index_of(part.device)];
    if (!device.cuda_index) continue;
    if (cards.emplace_back(calls().ggml_backend_dev_by_name(name_of(device).c_str())) == nullptr) {
      return fail(Code::kInvalid, "libllama cannot use device {}: it needs a build with CUDA",
                  quote(device.name));
    }
    split.push_back(static_cast<float>(part.layers));
    params.n_gpu_layers += static_cast<int32_t>(part.layers);
  }
  cards.push_back(nullptr);
  // It reads one for each device that it could have.
  split.resize(std::max<size_t>(split.size(), 128));
  params.devices = cards.data();
  params.tensor_split = split.data();
  // A mapped file that is overwritten would kill the process.
  params.use_mmap = params.use_direct_io = false;
  params.progress_callback = [](float, void* token) {
    return !static_cast<const std::stop_token*>(token)->stop_requested();
  };
  params.progress_callback_user_data = &stop;
  ModelHandle model(calls().llama_model_load_from_file(file.c_str(), params));
  if (!model) return fail(Code::kInvalid, "its weights cannot be loaded");
  const bool has_both =
      calls().llama_model_has_encoder(model.get()) && calls().llama_model_has_decoder(model.get());
  if (has_both || calls().llama_model_is_diffusion(model.get())) {
    return fail(Code::kUnsupported, "{} models are not served",
                has_both ? "encoder-decoder" : "diffusion");
  }
  if (calls().llama_vocab_type(calls().llama_model_get_vocab(model.get())) ==
      LLAMA_VOCAB_TYPE_NONE) {
    return fail(Code::kUnsupported, "it has no tokenizer");
  }
  return model;
}

// From lines such as "llama_kv_cache:      CUDA0 KV buffer size =   360.00 MiB". Where libllama
// says nothing of the kind, the estimate stands.
Layout measured(Layout layout, std::span<const std::string> lines,
                std::span<const device::Device> devices) {
  const auto is_of_weights = [](const std::string& line) { return line.contains(" model buffer"); };
  if (std::ranges::none_of(lines, is_of_weights)) return layout;
  for (Layout::Part& part : layout.parts) part = {part.device, part.layers};
  layout.host = {layout.host.device, layout.host.layers};
  for (const std::string& line : lines) {
    const auto owner = std::ranges::find_if(layout.parts, [&](const Layout::Part& part) {
      return line.contains(name_of(devices[index_of(part.device)]) + ' ');
    });
    Layout::Part& part = owner != layout.parts.end() ? *owner : layout.host;
    Bytes* bytes = is_of_weights(line) ? &part.weights : &part.working;
    if (line.contains(" KV buffer") || line.contains(" RS buffer")) bytes = &part.cache;
    double size = std::strtod(&line[line.rfind('=') + 1], nullptr);
    // It starts with a row for each sequence, and an encoder's grows to one for each token.
    if (layout.traits.is_encoder && line.contains(" output buffer")) {
      size *= static_cast<double>(layout.traits.chunk) / layout.traits.sequences;
    }
    if (size > 0) bytes->count += static_cast<uint64_t>(size * (1 << 20));
  }
  return layout;
}

// The first step sets much up, and shows that the model runs at all.
Result<> warm_up(Context& context, const Layout& layout, const std::stop_token& stop) {
  const uint32_t slot = RATEIO_TRY(context.open({}, {}));
  const Token token = 0;
  const Result<> ran =
      context.compute({{{slot, {&token, 1}, true}}}, layout.traits.is_encoder, stop);
  context.close(slot, false);
  return ran;
}

// Nothing that libllama throws gets further than this.
template <typename Work>
auto guarded(const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return fail(Code::kUnavailable, "the server ran out of memory");
  } catch (const std::exception& error) {
    return fail(Code::kInternal, "libllama failed: {}", printable(error.what()));
  }
}

}  // namespace

struct Model::State {
  Layout layout;
  // On a card: a thread for each core that the layers left on the host may use.
  std::vector<std::optional<int>> host_threads;
  ModelHandle weights;
  std::optional<Vocabulary> vocabulary;
  std::optional<Prompter> prompter;
  std::unique_ptr<Context> context;
  std::optional<Player> player;
  // The slot that read() fills.
  std::optional<uint32_t> reading;

  Result<> read(std::span<const Token> tokens, bool anew, std::vector<float>* logits);
};

Result<> Model::State::read(std::span<const Token> tokens, bool anew, std::vector<float>* logits) {
  if (anew && reading) context->close(*std::exchange(reading, std::nullopt), false);
  if (!reading) reading = RATEIO_TRY(context->open({}, {}));
  if (context->size(*reading) + tokens.size() > layout.traits.context) {
    return fail(Code::kTooLarge, "the text is longer than its context of {} tokens",
                layout.traits.context);
  }
  for (const auto part : tokens | std::views::chunk(layout.traits.chunk)) {
    RATEIO_TRY(context->compute({{{*reading, part, true, logits != nullptr}}}, false, {}));
    for (size_t place = 0; logits != nullptr && place < part.size(); ++place) {
      const std::span<const float> row = context->logits(place);
      if (row.empty()) return fail(Code::kInvalid, "the model does not generate text");
      logits->insert(logits->end(), row.begin(), row.end());
    }
  }
  return {};
}

Model::Model() : state_(std::make_unique<State>()) {}
Model::~Model() = default;

Result<std::unique_ptr<Model>> Model::load(const std::filesystem::path& file, const Layout& layout,
                                           const config::Language& settings,
                                           std::span<const device::Device> devices,
                                           const std::stop_token& stop) {
  RATEIO_TRY(open_library());
  std::unique_ptr<Model> model(new Model);
  State& state = *model->state_;
  // Pinned host memory is allocated through the current card.
  device::OnCard on_card(devices[index_of(layout.parts.front().device)].cuda_index);
  on_card.keep_context();
  const Transcript transcript;
  const auto explained = [&](const Error& error) {
    if (error.code == Code::kUnsupported || !transcript.has_reason()) return error;
    const bool is_memory = transcript.reason().contains("alloc");
    return Error{is_memory ? Code::kUnavailable : error.code,
                 error.message + ": " + transcript.reason()};
  };
  RATEIO_TRY(guarded([&]() -> Result<> {
    state.weights =
        RATEIO_TRY(read_weights(file, layout, devices, stop).transform_error(explained));
    const Vocabulary& vocabulary = state.vocabulary.emplace(*state.weights);
    state.prompter =
        RATEIO_TRY(Prompter::make(*state.weights, vocabulary, settings, layout.traits));
    state.context = RATEIO_TRY(Context::make(*state.weights, layout).transform_error(explained));
    state.layout = measured(layout, transcript.buffers(), devices);
    state.player.emplace(*state.context, vocabulary, layout.traits);
    const std::optional<int> anywhere;
    const Team alone({&anywhere, 1});
    return warm_up(*state.context, layout, stop).transform_error(explained);
  }));
  if (devices[index_of(layout.parts.front().device)].cuda_index && layout.host.cache > Bytes{}) {
    state.host_threads.resize(settings.threads.value_or(std::max(1U, device::usable_cores() / 2)));
  }
  return model;
}

const Layout& Model::layout() const { return state_->layout; }

Result<language::Opened> Model::open(const language::Ask& ask, const std::stop_token& stop) const {
  return guarded([&] { return state_->prompter->open(ask, stop); });
}

Model::Played Model::play(const language::Script& script, std::span<const std::optional<int>> cores,
                          const std::stop_token& stop) {
  Team team(state_->host_threads.empty() ? cores : state_->host_threads);
  state_->context->use_threads(team.size());
  return {guarded([&] { return state_->player->play(script, stop); }), team.disband()};
}

Result<std::vector<Token>> Model::tokenise(std::string_view text) const {
  return guarded(
      [&]() -> Result<std::vector<Token>> { return state_->vocabulary->read_text(text); });
}

Sha256 Model::vocabulary_digest() const {
  const Vocabulary& vocabulary = *state_->vocabulary;
  std::string texts;
  for (Token token = 0; token < vocabulary.size(); ++token) {
    texts.append(calls().llama_vocab_get_text(vocabulary.handle(), token)).push_back('\0');
  }
  return sha256(texts);
}

Result<Duration> Model::read(std::span<const Token> tokens, bool anew,
                             std::span<const std::optional<int>> cores,
                             std::vector<float>* logits) {
  Team team(state_->host_threads.empty() ? cores : state_->host_threads);
  state_->context->use_threads(team.size());
  const Result<> done = guarded([&] { return state_->read(tokens, anew, logits); });
  const Duration helped = team.disband();
  return done.transform([&] { return helped; });
}

std::string Model::runtime_version() {
  return fmt::format("ggml {} ({})", calls().ggml_version(), calls().ggml_commit());
}

}  // namespace rateio::backend::llama
