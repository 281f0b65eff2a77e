#include "compare/subject.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "compare/drift.h"
#include "config/hub.h"
#include "config/load.h"
#include "engine/devices.h"

namespace rateio::compare {
namespace {

using backend::llama::Layout;
using language::Token;

Result<engine::LoadOrder> plan_load(const config::Config& config, const Subject::Settings& settings,
                                    const Site& site) {
  engine::LoadOrder order{.settings = config.models.front()};
  config::Model& model = order.settings;
  model.name = config::to_string(model.source);
  const auto inspect = [&] {
    return engine::inspect(model, {&site.device, 1}, config.hub_cache, config.graph_cache, {},
                           {.room = {site.room}});
  };
  if (model.language) {
    model.max_batch = 1;
    model.language->threads = settings.threads;
    model.language->context = settings.context;
  }
  engine::Inspection found = RATEIO_TRY(inspect());
  if (model.language && !settings.context && !found.layouts.front().traits.is_encoder) {
    model.language->context =
        std::min(found.layouts.front().traits.context, Subject::kUsualContext);
    found = RATEIO_TRY(inspect());
  }
  const Bytes needed = found.footprints.front().weights;
  if (needed > site.room) {
    return fail(Code::kUnavailable, "it needs {}, but device {} has {} left; {}", to_string(needed),
                quote(site.device.name), to_string(site.room),
                site.room < site.device.budget ? "record one model at a time, with --save"
                                               : "use a larger machine");
  }
  order.files = std::move(found.files);
  order.allowance = site.room - needed;
  if (model.language) order.layout = std::move(found.layouts.front());
  return order;
}

std::string_view text_of(const Tensors& request) {
  std::string_view data = request.front().data.view();
  return take_string(data);
}

std::string hex(const Sha256& digest) { return fmt::format("{:02x}", fmt::join(digest, "")); }

double to_milliseconds(Duration duration) { return 1000 * to_seconds(duration); }

}  // namespace

Result<config::Config> find_model(const std::string& name) {
  config::Config config = RATEIO_TRY(config::load({.models = {"model=" + name}}));
  if (const auto& problem = config.models.front().problem) {
    return fail(Code::kInvalid, "{}", *problem);
  }
  return config;
}

Result<Site> Site::open(const config::GraphCache& cache) {
  const std::vector<device::Device> devices = RATEIO_TRY(engine::open_devices({}));
  const device::Device& largest = *std::ranges::max_element(devices, {}, &device::Device::budget);
  return Site{largest, largest.budget,
              std::make_unique<engine::ModelLoader>(std::vector{largest}, cache)};
}

Result<std::unique_ptr<Subject>> Subject::load(const config::Config& config,
                                               const Settings& settings, Site& site) {
  const std::string name = printable(config::to_string(config.models.front().source));
  log::info("loading {}", name);
  const Result<engine::LoadOrder> order = plan_load(config, settings, site);
  if (!order) {
    return fail(order.error().code, "{} cannot be used as a model or a recording: {}", name,
                order.error().message);
  }
  Result<engine::LoadedModel> model = site.loader->load(*order, {}, {});
  if (!model) return fail(Code::kInternal, "{} cannot be loaded: {}", name, model.error().message);
  site.room = site.room - std::min(site.room, model->footprint().weights);

  std::unique_ptr<Subject> subject(new Subject(*std::move(model), site));
  subject->name_ = name;
  size_t threads = 1;
  if (const auto& traits = subject->model_.served.language) {
    subject->kind_ = traits->is_encoder || settings.embeds ? Kind::kEmbeddings : Kind::kLanguage;
    threads = std::min<size_t>(site.device.lanes.size(), settings.threads.value_or(UINT32_MAX));
  }
  for (size_t lane = 0; lane < threads; ++lane) {
    subject->cores_.push_back(site.device.lanes[lane].core);
  }
  return subject;
}

Result<std::vector<Token>> Subject::tokenise(std::string_view text) const {
  return model_.llama->tokenise(text);
}

Result<> Subject::check(const Tensors& request) const {
  if (kind_ == Kind::kTensors) {
    Tensors arranged = request;
    return engine::arrange_inputs(model_.served, arranged);
  }
  language::Prompt prompt;
  if (kind_ == Kind::kEmbeddings) {
    prompt.text = text_of(request);
    RATEIO_TRY(model_.llama->open({.task = language::Ask::Task::kEmbed, .prompts = {prompt}}, {}));
    return {};
  }
  prompt.kind = language::Prompt::Kind::kTokens;
  for (const Tensor& tokens : std::span(request).first(2)) {
    prompt.tokens = values_of<Token>(tokens);
    RATEIO_TRY(model_.llama->open({.prompts = {prompt}}, {}));
  }
  return {};
}

Result<> Subject::measure(size_t tokens, const std::function<Result<Duration>()>& work) {
  const Duration cpu_before = thread_cpu_time();
  const Time began = now();
  const Duration helped = RATEIO_TRY(work());
  const Duration took = now() - began;
  last_ = {took, site_.device.cuda_index ? took : thread_cpu_time() - cpu_before + helped, tokens};
  return {};
}

Result<Tensors> Subject::answer(const Tensors& request) {
  if (kind_ == Kind::kTensors) return infer(request);
  return kind_ == Kind::kEmbeddings ? embed(request) : score(request);
}

Result<Tensors> Subject::infer(const Tensors& request) {
  auto arranged = std::make_shared<Tensors>(request);
  RATEIO_TRY(engine::arrange_inputs(model_.served, *arranged));
  const engine::RunOrder order{.inputs = {std::move(arranged)}, .allowance = site_.room};
  engine::RunReport report;
  RATEIO_TRY(measure(0, [&] {
    model_.run(order, {}, report);
    return Result<Duration>();
  }));
  working_ = std::max(working_, report.working_memory);
  if (!report.outputs) return std::unexpected(report.outputs.error());
  return std::move(report.outputs->front());
}

Result<Tensors> Subject::embed(const Tensors& request) {
  const std::vector<Token> tokens = RATEIO_TRY(tokenise(text_of(request)));
  language::Script script;
  script.feeds.push_back(
      {.tokens = static_cast<uint32_t>(tokens.size()),
       .start = language::Script::Start{.task = language::Ask::Task::kEmbed, .prompt = tokens}});
  std::vector<float> embedding;
  RATEIO_TRY(measure(tokens.size(), [&]() -> Result<Duration> {
    backend::llama::Model::Played played = model_.llama->play(script, cores_, {});
    embedding = RATEIO_TRY(std::move(played.progress)).front().piece.embedding;
    return played.helped;
  }));
  return Tensors{
      tensor_of<float>("embedding", DataType::kFp32, {1, std::ssize(embedding)}, embedding)};
}

Result<Tensors> Subject::score(const Tensors& request) {
  const bool anew = values_of<int32_t>(request[2]).front() == 0;
  std::vector<float> logits;
  RATEIO_TRY(model_.llama->read(values_of<Token>(request[0]), anew, cores_, &logits));
  return predict(logits, values_of<Token>(request[1]));
}

// It is told each token, rather than left to choose, so that both sides do the same work.
Result<> Subject::generate(const Workload& workload) {
  std::vector<Token> tokens;
  for (size_t i = 0; tokens.size() < workload.prompt_tokens + workload.output_tokens; ++i) {
    std::ranges::copy(values_of<Token>(workload.requests[i % workload.requests.size()].front()),
                      std::back_inserter(tokens));
  }
  const auto read = [&](size_t first, size_t count) {
    return measure(count, [&] {
      return model_.llama->read(std::span(tokens).subspan(first, count), first == 0, cores_,
                                nullptr);
    });
  };
  RATEIO_TRY(read(0, workload.prompt_tokens));
  requests_.push_back(last_);
  for (size_t i = 0; i < workload.output_tokens; ++i) {
    RATEIO_TRY(read(workload.prompt_tokens + i, 1));
    next_tokens_.push_back(last_);
  }
  return {};
}

Result<> Subject::time(const Workload& workload, size_t run) {
  if (kind_ != Kind::kLanguage) {
    RATEIO_TRY(answer(workload.requests[run % workload.requests.size()]));
    requests_.push_back(last_);
    return {};
  }
  if (run == 0) {
    RATEIO_TRY(generate(workload));
    requests_.clear();
    next_tokens_.clear();
  }
  return generate(workload);
}

std::optional<Timing> Subject::summarise(std::vector<Run> runs) {
  if (runs.empty()) return std::nullopt;
  std::ranges::sort(runs, {}, &Run::took);
  const auto percentile = [&](size_t percent) {
    return to_milliseconds(runs[(runs.size() * percent + 99) / 100 - 1].took);
  };
  Run all;
  for (const Run& run : runs) {
    all = {all.took + run.took, all.device_time + run.device_time, all.tokens + run.tokens};
  }
  const auto count = static_cast<double>(runs.size());
  return Timing{.runs = runs.size(),
                .p50_ms = percentile(50),
                .p95_ms = percentile(95),
                .mean_ms = to_milliseconds(all.took) / count,
                .device_ms = to_milliseconds(all.device_time) / count,
                .tokens = static_cast<double>(all.tokens) / count};
}

Result<Profile> Subject::profile(const Workload& workload) const {
  Profile profile{.model = name_,
                  .device = printable(site_.device.description),
                  .lanes = static_cast<uint32_t>(site_.device.lanes.size()),
                  .threads = static_cast<uint32_t>(cores_.size()),
                  .request = summarise(requests_),
                  .next_token = summarise(next_tokens_)};
  if (!model_.llama) {
    const std::string build = backend::onnx::runtime_version();
    profile.runtime = "ONNX Runtime " + build.substr(0, build.find(' '));
    profile.weights = model_.footprint().weights;
    profile.working = working_;
    if (const auto& reason = model_.served.unbatched_because) {
      profile.caveat = "runs unbatched: " + printable(*reason);
    }
    return profile;
  }
  profile.runtime = "llama.cpp, " + printable(backend::llama::Model::runtime_version());
  const Layout& layout = model_.llama->layout();
  profile.weights = layout.parts.front().weights;
  profile.cache = layout.parts.front().cache;
  profile.working = layout.parts.front().working;
  if (layout.host.layers > 0) {
    profile.caveat =
        fmt::format("has {} layers on the host, which did not fit on the card", layout.host.layers);
  }
  if (kind_ == Kind::kLanguage) {
    profile.vocabulary = hex(model_.llama->vocabulary_digest());
    const std::vector<Token> tokens = RATEIO_TRY(tokenise(workload.sample));
    profile.sample_tokens = hex(sha256(fmt::format("{}", fmt::join(tokens, " "))));
  }
  return profile;
}

}  // namespace rateio::compare
