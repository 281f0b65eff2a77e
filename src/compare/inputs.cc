#include "compare/inputs.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "compare/subject.h"
#include "load/prompts.h"
#include "load/samples.h"

namespace rateio::compare {
namespace {

using language::Token;

constexpr uint32_t kUsualPromptTokens = 128;
constexpr uint32_t kUsualOutputTokens = 32;
constexpr size_t kGeneratedTexts = 64;
// A text is cut to this many bytes for each token that is wanted, rather than tokenised whole.
constexpr size_t kBytesPerToken = 32;
constexpr size_t kSampleSize = 4096;

Result<> check_flags(const InputFlags& flags, Kind kind) {
  static const std::array<std::vector<std::string_view>, 3> taken{{
      {"--inputs", "--rows", "--length", "--shape", "--value", "--seed"},
      {"--prompts", "--context", "--embeddings", "--seed"},
      {"--text", "--prompts", "--tokens", "--context", "--prompt-tokens", "--output-tokens",
       "--seed"},
  }};
  const auto index = static_cast<size_t>(kind);
  for (const std::string& flag : flags.given) {
    if (std::ranges::contains(taken[index], flag)) continue;
    return fail(Code::kInvalid, "{} is not for {}, whose inputs are given with {}", flag,
                describe(kind), taken[index].front());
  }
  return {};
}

// At most `size` bytes, and whole characters.
std::string_view start_of(std::string_view text, size_t size) {
  while (size > 0 && size < text.size() && (text[size] & 0xC0) == 0x80) --size;
  return text.substr(0, size);
}

load::PromptWriter writer_for(const InputFlags& flags) {
  const load::Random random = load::make_random(flags.seed, "compare", "prompts");
  return {random, random, 0};
}

Result<> add_tensors(const InputFlags& flags, const Subject& subject, Workload& workload) {
  const load::Inputs& inputs = flags.tensors;
  load::Random random = load::make_random(flags.seed, "compare", "inputs");
  auto samples = inputs.file_text ? load::parse_samples(subject.inputs(), *inputs.file_text)
                                  : load::generate_samples(subject.inputs(), inputs, random);
  if (!samples) {
    return fail(Code::kInvalid, "{}: {}", inputs.file_text ? inputs.file : "generating inputs",
                samples.error().message);
  }
  for (wire::InferRequest& sample : *samples) workload.requests.push_back(std::move(sample.inputs));
  return {};
}

void add_texts(const InputFlags& flags, Workload& workload) {
  const auto add = [&](std::string_view text) {
    std::string data;
    append_string(data, text);
    workload.requests.push_back({{"text", DataType::kBytes, {1}, Buffer::adopt(std::move(data))}});
  };
  if (flags.texts) {
    for (const std::string& text : *flags.texts) add(text);
    return;
  }
  load::PromptWriter writer = writer_for(flags);
  // A word may be five tokens.
  const size_t longest = std::clamp<size_t>(workload.context / 6, 1, 32);
  for (size_t i = 0; i < kGeneratedTexts; ++i) add(writer.next(1 + i % longest));
}

// Each token but the first is predicted from those before it.
void add_passage(std::span<const Token> tokens, Workload& workload) {
  for (size_t first = 0; first + 1 < tokens.size(); first += kMostScoredAtOnce) {
    const size_t count = std::min(kMostScoredAtOnce, tokens.size() - 1 - first);
    const Shape shape{static_cast<int64_t>(count)};
    const std::array position{static_cast<int32_t>(first)};
    workload.requests.push_back(
        {tensor_of("tokens", DataType::kInt32, shape, tokens.subspan(first, count)),
         tensor_of("next", DataType::kInt32, shape, tokens.subspan(first + 1, count)),
         tensor_of<int32_t>("position", DataType::kInt32, {1}, position)});
  }
}

Result<> add_passages(const InputFlags& flags, const Subject& subject, Workload& workload) {
  const std::vector<Token> around = RATEIO_TRY(subject.tokenise(""));
  size_t left = flags.tokens.value_or(kUsualTokens);
  const std::vector<std::string> generated{flags.texts ? "" : writer_for(flags).next(left)};
  for (const std::string& whole : flags.texts ? *flags.texts : generated) {
    if (left < 2) break;
    const std::string_view text = start_of(whole, left * kBytesPerToken);
    if (workload.sample.size() < kSampleSize) {
      workload.sample.append(start_of(text, kSampleSize - workload.sample.size())).push_back('\n');
    }
    const std::vector<Token> tokens = RATEIO_TRY(subject.tokenise(text));
    // A model that wants a token before a text gets it before each passage.
    const int opening = !around.empty() && around.front() == tokens.front() ? 1 : 0;
    for (std::span rest = std::span(tokens).subspan(opening); !rest.empty() && left > 1;) {
      std::vector<Token> passage(tokens.begin(), tokens.begin() + opening);
      const size_t count =
          std::min(rest.size(), std::min<size_t>(left, workload.context) - opening);
      std::ranges::copy(rest.first(count), std::back_inserter(passage));
      rest = rest.subspan(count);
      left -= passage.size();
      add_passage(passage, workload);
    }
  }
  if (!workload.requests.empty()) return {};
  return fail(Code::kInvalid, "{} has no text of two tokens or more", workload.origin);
}

Result<> choose_lengths(const InputFlags& flags, Workload& workload) {
  workload.prompt_tokens =
      flags.prompt_tokens.value_or(std::min(kUsualPromptTokens, workload.context / 2));
  workload.output_tokens =
      flags.output_tokens.value_or(std::min(kUsualOutputTokens, workload.context / 2));
  if (workload.prompt_tokens + workload.output_tokens <= workload.context) return {};
  return fail(Code::kInvalid,
              "--prompt-tokens {} and --output-tokens {} do not fit in {} tokens; raise --context",
              workload.prompt_tokens, workload.output_tokens, workload.context);
}

}  // namespace

Result<Workload> make_workload(const InputFlags& flags, const Subject& subject, uint32_t context) {
  RATEIO_TRY(check_flags(flags, subject.kind()));
  Workload workload{.kind = subject.kind(),
                    .origin = flags.texts ? flags.texts_file : flags.tensors.file,
                    .is_generated = !flags.texts && !flags.tensors.file_text,
                    .context = context};
  if (workload.is_generated) workload.origin = fmt::format("seed {}", flags.seed);
  switch (workload.kind) {
    case Kind::kTensors:
      RATEIO_TRY(add_tensors(flags, subject, workload));
      break;
    case Kind::kEmbeddings:
      add_texts(flags, workload);
      break;
    case Kind::kLanguage:
      RATEIO_TRY(choose_lengths(flags, workload));
      RATEIO_TRY(add_passages(flags, subject, workload));
      break;
  }
  return workload;
}

std::vector<std::string> constant_inputs(const Workload& workload) {
  std::vector<std::string> names;
  const Tensors& first = workload.requests.front();
  for (size_t input = 0; input < first.size(); ++input) {
    const std::string_view data = first[input].data.view();
    const size_t size = element_size(first[input].type);
    const auto is_same = [&](const Tensors& request) {
      if (input >= request.size()) return false;
      const std::string_view own = request[input].data.view();
      // Equal to itself, shifted by one element.
      return own.starts_with(data.substr(0, size)) &&
             own.starts_with(own.substr(std::min(size, own.size())));
    };
    if (size == 0 || std::ranges::all_of(workload.requests, is_same)) {
      names.push_back(first[input].name);
    }
  }
  return names;
}

bool same_requests(const Workload& a, const Workload& b) {
  const auto is_same = [](const Tensor& x, const Tensor& y) {
    return x.name == y.name && x.type == y.type && x.shape == y.shape &&
           x.data.view() == y.data.view();
  };
  return a.prompt_tokens == b.prompt_tokens && a.output_tokens == b.output_tokens &&
         a.sample == b.sample &&
         std::ranges::equal(a.requests, b.requests, [&](const Tensors& x, const Tensors& y) {
           return std::ranges::is_permutation(x, y, is_same);
         });
}

}  // namespace rateio::compare
