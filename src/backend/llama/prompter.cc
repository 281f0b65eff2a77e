#include "backend/llama/prompter.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "backend/llama/sampler.h"
#include "base/text.h"

namespace rateio::backend::llama {
namespace {

using language::Ask;
using language::Prompt;

// A longer text is not tokenised if it cannot fit.
constexpr size_t kAlwaysCounted = size_t{256} << 10;

std::vector<std::string_view> built_in_names() {
  std::vector<const char*> names(calls().llama_chat_builtin_templates(nullptr, 0));
  calls().llama_chat_builtin_templates(names.data(), names.size());
  return {names.begin(), names.end()};
}

// `name` may also be Jinja, which libllama knows by its looks.
std::optional<std::string> apply_built_in(const std::string& name,
                                          std::span<const language::PlainMessage> plain) {
  std::vector<llama_chat_message> messages;
  for (const auto& [role, content] : plain) messages.push_back({role.c_str(), content.c_str()});
  std::string prompt;
  const auto write = [&] {
    return calls().llama_chat_apply_template(name.c_str(), messages.data(), messages.size(), true,
                                             prompt.data(), static_cast<int>(prompt.size()));
  };
  const int length = write();
  if (length < 0) return std::nullopt;
  // It copies with strncpy.
  prompt.resize(length + 1);
  write();
  prompt.resize(length);
  return prompt;
}

}  // namespace

Result<Prompter> Prompter::make(const llama_model& model, const Vocabulary& vocabulary,
                                const config::Language& settings, const language::Traits& traits) {
  Prompter made(vocabulary, traits);
  if (!settings.template_name.empty()) {
    const std::vector<std::string_view> names = built_in_names();
    made.built_in_ = lower(settings.template_name);
    if (std::ranges::contains(names, made.built_in_)) return made;
    const std::string listed = fmt::to_string(fmt::join(names, ", "));
    return fail(Code::kInvalid, "its chat_template {} is unknown; give a Jinja file, or one of {}",
                quote(settings.template_name), listed);
  }
  const bool is_overridden = !settings.template_source.empty();
  const char* source = is_overridden ? settings.template_source.c_str()
                                     : calls().llama_model_chat_template(&model, nullptr);
  if (source == nullptr || *source == '\0') {
    made.why_no_template_ = "the model has no chat template";
    return made;
  }
  // Some files give only a template's name.
  const bool is_name = !is_overridden && !std::string_view(source).contains('{');
  const auto parsed = is_name ? fail(Code::kInvalid, "it is {}", quote(source))
                              : language::ChatTemplate::parse(
                                    source, {vocabulary.bos_text(), vocabulary.eos_text()});
  if (parsed) {
    made.template_ = *parsed;
  } else if (is_overridden) {
    return fail(Code::kInvalid, "its chat_template cannot be used: {}", parsed.error().message);
  } else if (apply_built_in(source, {{{"user", "x"}}})) {
    made.built_in_ = source;
  } else {
    made.why_no_template_ = "the model's chat template is unknown: " + parsed.error().message;
  }
  return made;
}

Result<std::string> Prompter::render(std::string_view chat) const {
  if (!why_no_template_.empty()) {
    return fail(
        Code::kInvalid,
        "{}; set the model's \"chat_template\" to a Jinja file or to a name such as chatml, "
        "or use /v1/completions",
        why_no_template_);
  }
  const language::ControlText& controls = vocabulary_->controls();
  wire::Json usual = RATEIO_TRY(wire::parse_json(chat));
  wire::Json thorough = usual;
  controls.mark(usual);
  controls.mark(thorough, true);
  std::string prompt = RATEIO_TRY(apply(usual));
  if (usual == thorough) return prompt;
  std::string guarded = RATEIO_TRY(apply(thorough));
  return controls.split(prompt).size() > controls.split(guarded).size() ? guarded : prompt;
}

Result<std::string> Prompter::apply(const wire::Json& json) const {
  if (template_) return template_->render(json);
  const std::vector<language::PlainMessage> messages = language::plain_messages(json);
  if (std::ranges::any_of(messages, [](const auto& each) { return each.content.contains('\0'); })) {
    return fail(Code::kInvalid, "the model's chat template cannot take a NUL character");
  }
  if (auto prompt = apply_built_in(built_in_, messages)) return *std::move(prompt);
  return fail(Code::kInvalid, "the model's chat template refuses these messages");
}

Result<> Prompter::check_token(Token token, std::string_view where) const {
  if (token >= 0 && token < vocabulary_->size()) return {};
  return fail(Code::kInvalid, "{} has the token {}, but the model's are 0 to {}", where, token,
              vocabulary_->size() - 1);
}

Result<std::vector<Token>> Prompter::read(const Prompt& prompt) const {
  if (prompt.kind == Prompt::Kind::kTokens) {
    for (const Token token : prompt.tokens) RATEIO_TRY(check_token(token, "the prompt"));
    return prompt.tokens;
  }
  const bool is_chat = prompt.kind == Prompt::Kind::kChat;
  const std::string rendered = is_chat ? RATEIO_TRY(render(prompt.text)) : "";
  const std::string& text = is_chat ? rendered : prompt.text;
  if (const size_t least = text.size() / vocabulary_->longest_token();
      text.size() > kAlwaysCounted && least > traits_.context) {
    return fail(Code::kTooLarge,
                "the prompt has at least {} tokens, but the model's context is {}; shorten it",
                least, traits_.context);
  }
  return is_chat ? vocabulary_->read_chat(text) : vocabulary_->read_text(text);
}

Result<> Prompter::check(const Ask& ask) const {
  if (ask.task == Ask::Task::kEmbed) return {};
  if (traits_.is_encoder) {
    return fail(Code::kInvalid, "the model only makes embeddings; use /v1/embeddings");
  }
  for (const auto& [token, bias] : ask.manner.sampling.biases) {
    RATEIO_TRY(check_token(token, "logit_bias"));
  }
  if (!ask.manner.constraint) return {};
  const Transcript transcript;
  if (make_grammar(*vocabulary_, *ask.manner.constraint)) return {};
  return fail(Code::kInvalid, "the output cannot be held to this schema: {}", transcript.reason());
}

Result<language::Opened> Prompter::open(const Ask& ask, const std::stop_token& stop) const {
  RATEIO_TRY(check(ask));
  language::Opened opened;
  size_t total = 0;
  for (const Prompt& prompt : ask.prompts) {
    if (stop.stop_requested()) return fail(Code::kCancelled, "the run was cancelled");
    const size_t count = opened.prompts.emplace_back(RATEIO_TRY(read(prompt))).size();
    const std::string name = ask.prompts.size() == 1
                                 ? "the prompt"
                                 : fmt::format("prompt {}", opened.prompts.size() - 1);
    if (count == 0) return fail(Code::kInvalid, "{} has no tokens", name);
    if (count + (ask.task == Ask::Task::kGenerate ? 1 : 0) > traits_.context) {
      return fail(Code::kTooLarge, "{} has {} tokens, but the model's context is {}{}; shorten it",
                  name, count, traits_.context,
                  count == traits_.context ? ", which leaves none for an answer" : "");
    }
    total += count;
    if (total > language::kMostPromptTokens) {
      return fail(Code::kInvalid, "the prompts have more than the limit of {} tokens in all",
                  language::kMostPromptTokens);
    }
  }
  return opened;
}

}  // namespace rateio::backend::llama
