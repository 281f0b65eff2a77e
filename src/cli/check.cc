#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/listeners.h"
#include "cli/setup.h"
#include "config/billing.h"
#include "config/encoder.h"
#include "config/ensemble_steps.h"
#include "config/language.h"
#include "config/repository.h"
#include "config/upstream.h"
#include "engine/entries.h"
#include "engine/fit.h"
#include "engine/model_loader.h"
#include "engine/outcomes.h"
#include "engine/sandbox/sandbox.h"
#include "engine/text/head.h"
#include "engine/text/parts.h"
#include "engine/triton/migration.h"
#include "engine/workers.h"
#include "usage/ledger.h"
#include "usage/records.h"
#include "wire/json_response.h"

namespace rateio::cli {
namespace {

struct Verdict {
  std::string model;
  int64_t version = 1;
  bool servable = false;
  uint32_t max_batch = 0;
  bool padded = false;
  bool takes_tokens = false;
  DeviceId device{};
  pool::Footprint size;
  std::string detail;
  // Its config would be served, once the files that it names are there.
  bool lacks_files = false;
  std::vector<config::IgnoredField> ignored;
  std::optional<Signature> signature;

  std::string_view status() const {
    if (servable) return "ok";
    return lacks_files ? "missing" : "failed";
  }
};

std::string describe_batching(const engine::ServedModel& model) {
  if (model.unbatched_because) return "runs unbatched: " + *model.unbatched_because;
  std::string text = fmt::format("runs in batches of up to {}", model.max_batch);
  if (model.padding) text += ", padded to one length";
  if (model.unpadded_because) text += ", of equal shapes only: " + *model.unpadded_because;
  return text;
}

std::string describe_language(const language::Traits& traits,
                              const backend::llama::Layout& layout) {
  std::string text = traits.is_encoder
                         ? fmt::format("embeds texts of up to {} tokens", traits.context)
                         : fmt::format("runs up to {} sequences of up to {} tokens",
                                       traits.sequences, traits.context);
  if (traits.cell_size > Bytes{}) {
    text += fmt::format(", with {} tokens of {} KV cache", traits.cells,
                        config::to_string(layout.cache_type));
  }
  if (layout.parts.size() > 1) text += fmt::format(", over {} cards", layout.parts.size());
  if (layout.host.layers > 0)
    text += fmt::format("; {} layers stay on the host", layout.host.layers);
  return text;
}

Result<> check_fit(Bytes needed, DeviceId device, const Setup& setup) {
  const Bytes budget = setup.devices[index_of(device)].budget;
  if (needed <= budget) return {};
  return fail(Code::kTooLarge, "{}",
              engine::why_too_large({.device = device, .needed = needed, .available = budget},
                                    setup.devices, {}));
}

void refuse(const Setup& setup, size_t id, std::string_view reason, Verdict& verdict) {
  verdict.servable = false;
  verdict.detail = fmt::format("cannot be served{}: {}",
                               engine::describe_sandbox(setup.config, setup.config.models[id]),
                               printable(reason));
}

using Load = std::function<engine::LoadReport(const engine::LoadOrder&)>;

// Fills in what is known so far, even where it fails.
Result<> try_on(const Setup& setup, engine::LoadOrder order, const pool::Footprint& expected,
                const Load& load, Verdict& verdict) {
  verdict.device = order.device;
  verdict.size = expected;
  RATEIO_TRY(check_fit(expected.weights, order.device, setup));
  for (const pool::Footprint::Wing& wing : expected.wings) {
    RATEIO_TRY(check_fit(wing.bytes, wing.device, setup));
  }
  order.allowance = setup.devices[index_of(order.device)].budget - expected.weights;
  const engine::LoadReport report = load(order);
  const engine::ServedModel served = RATEIO_TRY(report.served);
  const pool::Footprint& footprint = report.footprint;
  verdict.size = footprint;
  RATEIO_TRY(check_fit(footprint.weights, order.device, setup));
  verdict.servable = true;
  verdict.signature = served.signature;
  verdict.max_batch = served.max_batch;
  verdict.padded = served.padding.has_value();
  verdict.takes_tokens = engine::text::check_inputs(served.signature).has_value();
  verdict.detail = describe_batching(served);
  if (served.recipe) verdict.detail = describe(*served.recipe) + ", and " + verdict.detail;
  if (served.language && order.layout) {
    verdict.max_batch = served.language->sequences;
    verdict.detail = describe_language(*served.language, *order.layout);
  }
  return {};
}

// As when serving, one device that takes the model is enough.
Verdict try_model(size_t id, const Setup& setup, const std::vector<Bytes>& room,
                  engine::ModelLoader& loader) {
  const config::Config& config = setup.config;
  const config::Model& model = config.models[id];
  Verdict verdict{printable(model.name), model.version};
  verdict.ignored = engine::list_ignored(model, setup.devices, setup.permits.models[id]);
  if (config::lacks_only_files(model)) {
    verdict.lacks_files = true;
    verdict.detail = "its config can be served, but " + printable(*model.problem);
    return verdict;
  }
  if (model.upstream) {
    verdict.servable = true;
    verdict.detail = "is forwarded to " + model.upstream->sites.front().name();
    if (const size_t more = model.upstream->sites.size() - 1)
      verdict.detail += fmt::format(" and {} more", more);
    verdict.detail += ", which this check does not call";
    return verdict;
  }
  if (engine::is_sound_ensemble(model)) {
    const size_t steps = model.ensemble->steps.size();
    verdict.servable = true;
    verdict.detail = fmt::format("an ensemble of {} step{}", steps, steps == 1 ? "" : "s");
    return verdict;
  }
  const std::optional<SandboxId> sandbox = engine::host_of(model);
  const Load load = [&](const engine::LoadOrder& order) -> engine::LoadReport {
    if (sandbox)
      return engine::load_in_sandbox({config, setup.permits}, *sandbox, setup.devices, order);
    const Result<engine::LoadedModel> loaded = loader.load(order, {}, {});
    if (!loaded) return {.served = std::unexpected(loaded.error())};
    return {.served = loaded->served, .footprint = loaded->footprint()};
  };
  const auto found =
      engine::inspect(model, setup.devices, config.hub_cache, engine::cache_for(config, model), {},
                      {room, setup.permits.wings[id]});
  if (!found) {
    refuse(setup, id, found.error().message, verdict);
    return verdict;
  }
  for (const DeviceId device : setup.permits.models[id]) {
    engine::LoadOrder order{.device = device, .settings = model, .files = found->files};
    if (model.language) order.layout = found->layouts[index_of(device)];
    const Result<> tried =
        try_on(setup, std::move(order), found->footprints[index_of(device)], load, verdict);
    if (tried) break;
    refuse(setup, id, tried.error().message, verdict);
  }
  return verdict;
}

// A version has an entry for the server's own worker, one for each sandbox, or both. Sandboxes load
// alike, so one stands for all. It goes first, and what fails there is not loaded here.
Verdict try_version(std::span<const config::Model> entries, const Setup& setup,
                    const std::vector<Bytes>& room, engine::ModelLoader& loader) {
  const auto first = static_cast<size_t>(entries.data() - setup.config.models.data());
  const std::optional<SandboxId> front = entries.front().sandbox;
  if (entries.size() > 1 && (!front || engine::sole_model_of(*front))) {
    Verdict sandboxed = try_model(first + 1, setup, room, loader);
    if (!sandboxed.servable) return sandboxed;
  }
  return try_model(first, setup, room, loader);
}

// Tries an encoder's parts, and adds what they show to its verdict. Only one that is declared fails
// with them.
void try_text(const std::vector<std::span<const config::Model>>& versions, size_t row,
              const std::function<const Verdict&(size_t row)>& try_row, Verdict& verdict) {
  const config::Model& model = versions[row].front();
  if (!model.encoder || !verdict.servable) return;
  if (!model.encoder->is_declared && !verdict.takes_tokens) return;
  std::string text;
  for (const std::string& name :
       {engine::text::graph_of(model.name), engine::text::tokenizer_of(model.name)}) {
    const auto entries = std::ranges::find_if(versions, [&](const auto& each) {
      return each.front().name == name && each.front().version == model.version;
    });
    const Verdict& part = try_row(entries - versions.begin());
    if (!part.servable) {
      verdict.servable = !model.encoder->is_declared;
      verdict.detail += "; it takes no text, since " + quote(name) + " " + part.detail;
      return;
    }
    if (text.empty()) text = part.detail;
  }
  verdict.detail += "; given text, it " + text;
}

// Pinned models go first, since a language model is laid out in the room that they leave.
std::vector<Verdict> try_versions(const std::vector<std::span<const config::Model>>& versions,
                                  const Setup& setup) {
  engine::ModelLoader loader(setup.devices, engine::shared_cache_of(setup.config));
  std::vector<Bytes> room;
  room.reserve(setup.devices.size());
  for (const device::Device& device : setup.devices) room.push_back(device.budget);
  std::vector<Verdict> verdicts(versions.size());
  const auto try_row = [&](size_t row) -> Verdict& {
    verdicts[row] = try_version(versions[row], setup, room, loader);
    return verdicts[row];
  };
  for (const bool pins : {true, false}) {
    for (size_t row = 0; row < versions.size(); ++row) {
      const size_t id = versions[row].data() - setup.config.models.data();
      if (pins != engine::is_pinned(setup.config, setup.permits, id)) continue;
      if (versions[row].front().is_part) continue;
      Verdict& verdict = try_row(row);
      try_text(versions, row, try_row, verdict);
      if (!pins || !verdict.servable) continue;
      const auto take = [&](DeviceId device, Bytes bytes) {
        Bytes& left = room[index_of(device)];
        left = left - std::min(left, Bytes{bytes.count * versions[row].size()});
      };
      take(verdict.device, verdict.size.weights);
      for (const pool::Footprint::Wing& wing : verdict.size.wings) take(wing.device, wing.bytes);
    }
  }
  return verdicts;
}

// With what their steps' loads have shown. Each pass reaches one more level of them.
void judge_ensembles(const std::vector<std::span<const config::Model>>& versions,
                     std::vector<Verdict>& verdicts) {
  std::vector<config::Model> models;
  models.reserve(versions.size());
  for (const auto entries : versions) models.push_back(entries.front());
  const auto find = [&](const config::Ensemble::Step& step) -> Result<config::StepModel> {
    const config::Model* model = RATEIO_TRY(config::find_step(models, step));
    const Verdict& own = verdicts[model - models.data()];
    if (!own.servable) return fail(Code::kInvalid, "{} {}", engine::describe(*model), own.detail);
    return config::StepModel{model, own.signature ? &*own.signature : nullptr};
  };
  for (size_t pass = 0; pass < config::kDeepestEnsemble; ++pass) {
    for (auto [model, verdict] : std::views::zip(models, verdicts)) {
      if (!model.ensemble || !verdict.servable) continue;
      const Result<> fits = config::check_steps(model, find);
      verdict.servable = fits.has_value();
      if (!fits) verdict.detail = "cannot be served: " + fits.error().message;
    }
  }
}

void print_table(const std::vector<Verdict>& verdicts) {
  size_t width = 5;
  for (const Verdict& verdict : verdicts) width = std::max(width, verdict.model.size());
  fmt::println("{:<{}}  VERSION  STATUS   WEIGHTS     DETAIL", "MODEL", width);
  for (const Verdict& verdict : verdicts) {
    fmt::println(
        "{:<{}}  {:<7}  {:<7}  {:<10}  {}", verdict.model, width, verdict.version, verdict.status(),
        verdict.size.weights == Bytes{} ? "-" : to_string(verdict.size.weights), verdict.detail);
  }
  std::string_view last;
  for (const Verdict& verdict : verdicts) {
    // Its versions have one config.
    if (verdict.ignored.empty() || std::exchange(last, verdict.model) == verdict.model) continue;
    fmt::println("\nIgnored in {}:", verdict.model);
    for (const auto& [field, why] : verdict.ignored) fmt::println("  {}: {}", field, why);
  }
}

void print_json(const std::vector<Verdict>& verdicts) {
  std::string json;
  for (const Verdict& verdict : verdicts) {
    json += json.empty() ? "\n  {\"model\": " : ",\n  {\"model\": ";
    wire::append_json_string(json, verdict.model);
    json += fmt::format(R"(, "version": {}, "servable": {}, "max_batch": {}, "padded": {}, )"
                        R"("weights_bytes": {}, "detail": )",
                        verdict.version, verdict.servable, verdict.max_batch, verdict.padded,
                        verdict.size.weights.count);
    wire::append_json_string(json, verdict.detail);
    json += fmt::format(R"(, "status": "{}", "ignored": [)", verdict.status());
    for (const auto& [field, why] : verdict.ignored) {
      json += json.ends_with('[') ? R"({"field": )" : R"(, {"field": )";
      wire::append_json_string(json, field);
      json += R"(, "why": )";
      wire::append_json_string(json, why);
      json += '}';
    }
    json += "]}";
  }
  fmt::println("[{}\n]", json);
}

// Whoever checks a config may have no right to read its ledger, which is no fault of the config.
Result<> check_ledger(const config::Config& config) {
  const std::filesystem::path file = usage::records_folder(config.state) / usage::kLedgerName;
  if (config.state.folder.empty() || access(file.c_str(), R_OK) != 0) return {};
  return RATEIO_TRY(usage::Ledger::open_to_read(file)).check_currency(config.billing->currency);
}

}  // namespace

int check(const config::Arguments& arguments, Format format) {
  const auto setup = set_up(arguments);
  if (!setup) return setup.error();
  if (const Result<> usable =
          check_certificates(setup->config).and_then([&] { return check_ledger(setup->config); });
      !usable) {
    log::error("{}", usable.error().message);
    return kBadUsage;
  }
  // By entry.
  std::vector<size_t> rows;
  std::vector<std::span<const config::Model>> versions;
  const auto same_version = [](const config::Model& a, const config::Model& b) {
    return a.name == b.name && a.version == b.version;
  };
  for (const auto entries : setup->config.models | std::views::chunk_by(same_version)) {
    rows.insert(rows.end(), entries.size(), versions.size());
    versions.emplace_back(entries);
  }
  std::vector<Verdict> verdicts = try_versions(versions, *setup);
  std::vector<pool::Footprint> sizes;
  sizes.reserve(rows.size());
  for (const size_t row : rows) {
    sizes.push_back(verdicts[row].servable ? verdicts[row].size : pool::Footprint{});
  }
  const auto misfits = engine::find_misfits(setup->config, setup->devices, setup->permits, sizes);
  for (size_t id = 0; id < misfits.size(); ++id) {
    if (misfits[id]) refuse(*setup, id, *misfits[id], verdicts[rows[id]]);
  }
  judge_ensembles(versions, verdicts);
  // A part has no row of its own.
  for (size_t row = versions.size(); row-- > 0;) {
    if (versions[row].front().is_part) verdicts.erase(verdicts.begin() + static_cast<int64_t>(row));
  }
  (format == Format::kJson ? print_json : print_table)(verdicts);
  return std::ranges::all_of(verdicts, &Verdict::servable) ? kDone : kFailed;
}

}  // namespace rateio::cli
