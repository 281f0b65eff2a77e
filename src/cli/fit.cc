#include "engine/fit.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/fit_report.h"
#include "config/devices.h"
#include "config/hub.h"
#include "config/language.h"
#include "config/loading.h"
#include "config/names.h"
#include "engine/devices.h"

namespace rateio::cli {
namespace {

namespace fs = std::filesystem;
namespace llama = backend::llama;
using config::read_flag_value;
using config::Setting;
using device::Device;

Result<Bytes> read_size(const Setting& flag) { return flag.size_limit(config::kMemoryBound); }

Result<config::Language> read_settings(const FitArguments& arguments) {
  const auto read_tokens = [](const Setting& flag) {
    return flag.integer(config::kShortestContext, config::kMostTokens);
  };
  config::Language settings;
  if (arguments.context) {
    settings.context = RATEIO_TRY(read_flag_value("--context", *arguments.context, read_tokens));
  }
  if (arguments.kv_tokens) {
    settings.cache_tokens =
        RATEIO_TRY(read_flag_value("--kv-tokens", *arguments.kv_tokens, read_tokens));
    if (settings.cache_tokens < settings.context) {
      return fail(Code::kInvalid, "--kv-tokens: must be at least --context, to hold one sequence");
    }
  }
  if (arguments.kv_size) {
    settings.cache_size = RATEIO_TRY(read_flag_value("--kv-size", *arguments.kv_size, read_size));
  }
  settings.cache_type =
      RATEIO_TRY(read_flag_value("--kv-type", arguments.kv_type, config::read_cache_type));
  return settings;
}

// "2xL4" is "L4" twice.
Result<std::vector<std::string>> written_out(const std::vector<std::string>& values) {
  std::vector<std::string> all;
  for (const std::string& value : values) {
    const size_t cross = value.find_first_of("xX");
    const auto count = cross == std::string::npos
                           ? std::nullopt
                           : config::parse_digits(trim(value.substr(0, cross)));
    if (count == 0 || std::cmp_greater(count.value_or(1), config::kMostDevices - all.size())) {
      return fail(Code::kInvalid, "{}: there may be from 1 to {} cards", quote(value),
                  config::kMostDevices);
    }
    all.insert(all.end(), count.value_or(1), count ? value.substr(cross + 1) : value);
  }
  return all;
}

// Devices that are not here get their budgets as those that are do.
Result<std::vector<Device>> imagine(const std::vector<Bytes>& sizes, bool are_cards,
                                    std::optional<Bytes> reserve) {
  std::vector<Device> devices;
  std::vector<config::Device> configured;
  for (const Bytes size : sizes) {
    const int index = static_cast<int>(devices.size());
    devices.push_back({.name = fmt::format("{}{}", are_cards ? "gpu" : "cpu", index),
                       .cuda_index = are_cards ? std::optional(index) : std::nullopt,
                       .total_memory = size});
    configured.push_back({.memory = size, .reserve = reserve});
  }
  RATEIO_TRY(engine::set_budgets(devices, configured));
  return devices;
}

struct Hardware {
  std::vector<Device> devices;
  std::vector<cluster::CardModel> named;
  std::optional<Bytes> reserve;
};

Result<Hardware> read_hardware(const FitArguments& arguments) {
  Hardware hardware;
  if (arguments.reserve) {
    hardware.reserve =
        RATEIO_TRY(read_flag_value("--reserve", *arguments.reserve, [](const Setting& flag) {
          return flag.size() == Bytes{} ? flag.size() : read_size(flag);
        }));
  }
  std::vector<Bytes> sizes;
  const std::vector<std::string> names = RATEIO_TRY(written_out(arguments.cards));
  for (const std::string& name : names) {
    const Result<cluster::CardModel> card = cluster::find_card_model(name);
    if (!card) return fail(Code::kInvalid, "--card: {}; or give --memory", card.error().message);
    hardware.named.push_back(*card);
    sizes.push_back(card->memory);
  }
  const std::vector<std::string> stated = RATEIO_TRY(written_out(arguments.memory));
  for (const std::string& size : stated) {
    sizes.push_back(RATEIO_TRY(read_flag_value("--memory", size, read_size)));
  }
  if (arguments.cpu && sizes.size() > 1) {
    return fail(Code::kInvalid, "--cpu takes one --memory, since only cards share a model");
  }
  if (!sizes.empty()) {
    hardware.devices = RATEIO_TRY(imagine(sizes, !arguments.cpu, hardware.reserve));
    return hardware;
  }
  std::vector<config::Device> configured;
  if (arguments.cpu) configured.push_back({.name = "cpu0"});
  // Unless it is told to shard a model, the server puts it on one device.
  hardware.devices = {
      std::ranges::max(RATEIO_TRY(engine::open_devices(configured)), {}, &Device::budget)};
  configured = {{.reserve = hardware.reserve}};
  RATEIO_TRY(engine::set_budgets(hardware.devices, configured));
  return hardware;
}

// Downloads no more than the header, since the rest may prove not to fit.
Result<llama::GgufHeader> read_hub_header(const config::HubFile& file, const fs::path& cache) {
  const fs::path kept = config::place_of(file, cache);
  if (std::error_code error; fs::exists(kept, error)) return llama::read_header(kept);
  Result<std::optional<llama::GgufHeader>> header;
  RATEIO_TRY(config::peek(file, [&](std::string_view start, Bytes size) {
    header = llama::parse_header(start, size);
    return !header || header->has_value();
  }));
  if (!header)
    return fail(Code::kInvalid, "{} {}", config::to_string(file), header.error().message);
  return **std::move(header);
}

Result<llama::Outline> read_model(const config::Source& source, const fs::path& hub_cache) {
  const auto* hub = std::get_if<config::HubFile>(&source);
  const fs::path file = hub != nullptr ? fs::path(hub->file) : std::get<fs::path>(source);
  const auto read = [&](const std::string& name) -> Result<llama::GgufHeader> {
    if (hub == nullptr) return llama::read_header(file.parent_path() / name);
    return read_hub_header(RATEIO_TRY(config::sibling_of(*hub, name)), hub_cache);
  };
  const std::string name = file.filename();
  Result<llama::Outline> outline = llama::read_outline(RATEIO_TRY(read(name)), name, read);
  if (outline) return outline;
  return fail(Code::kInvalid, "{}: {}", config::to_string(source), outline.error().message);
}

std::vector<llama::Site> sites_of(const std::vector<Device>& devices) {
  engine::Space space;
  for (uint32_t id = 1; id < devices.size(); ++id) space.wings.push_back(DeviceId{id});
  return engine::sites_for(DeviceId{0}, devices, space);
}

uint32_t cells_for(uint32_t sequences, uint32_t context) {
  return std::min<uint64_t>(uint64_t{sequences} * context, config::kMostTokens);
}

// With no more layers on the host than there are now.
uint32_t most_at_once(const FitReport& report) {
  const uint32_t context = report.layout.traits.context;
  const uint32_t limit = std::min(config::kMostSequences, config::kMostTokens / context);
  for (uint32_t count = report.at_once + 1; count <= limit; ++count) {
    const auto layout = llama::lay_out(report.outline,
                                       {.context = context,
                                        .cache_tokens = cells_for(count, context),
                                        .cache_type = report.layout.cache_type},
                                       count, report.sites);
    if (!layout || !llama::fits(*layout, report.sites) ||
        layout->host.layers > report.layout.host.layers) {
      return count - 1;
    }
  }
  return std::max(limit, report.at_once);
}

std::vector<FitReport::Instance> smallest_instances(const FitReport& report,
                                                    config::Language settings,
                                                    const Hardware& hardware) {
  settings.context = report.layout.traits.context;
  const auto holds = [&](const cluster::MigProfile& profile) {
    const auto devices = imagine({profile.memory}, true, hardware.reserve);
    if (!devices) return false;
    const std::vector<llama::Site> sites = sites_of(*devices);
    const auto layout =
        llama::lay_out(report.outline, settings, report.layout.traits.sequences, sites);
    return layout && llama::fits(*layout, sites) && layout->host.layers == 0;
  };
  std::vector<FitReport::Instance> instances;
  for (const cluster::CardModel& card : cluster::card_models()) {
    const bool is_asked =
        hardware.named.empty() ||
        std::ranges::contains(hardware.named, card.name, &cluster::CardModel::name);
    if (!is_asked || card.profiles.empty()) continue;
    const auto profile = std::ranges::find_if(card.profiles, holds);
    instances.push_back({card.name});
    if (profile != card.profiles.end()) instances.back().profile = *profile;
  }
  return instances;
}

Result<FitReport> estimate(const FitArguments& arguments) {
  config::Language settings = RATEIO_TRY(read_settings(arguments));
  std::optional<uint32_t> sequences;
  if (arguments.sequences) {
    sequences =
        RATEIO_TRY(read_flag_value("--sequences", *arguments.sequences, [](const Setting& flag) {
          return flag.integer(1, config::kMostSequences);
        }));
  }
  const Hardware hardware = RATEIO_TRY(read_hardware(arguments));
  const config::Config config = RATEIO_TRY(config::load({.models = {"model=" + arguments.model}}));
  const config::Model& model = config.models.front();
  if (model.problem) return fail(Code::kInvalid, "{}", *model.problem);
  FitReport report{.model = config::to_string(model.source),
                   .devices = hardware.devices,
                   .sites = sites_of(hardware.devices)};
  if (!model.language) {
    return fail(Code::kInvalid, "{} does not end in .gguf; `rateio check` measures an ONNX model",
                report.model);
  }
  report.outline = RATEIO_TRY(read_model(model.source, config.hub_cache));

  const auto lay_out = [&]() -> Result<llama::Layout> {
    Result<llama::Layout> layout =
        llama::lay_out(report.outline, settings, sequences, report.sites);
    if (layout) return layout;
    return fail(Code::kInvalid, "{}: {}", report.model, layout.error().message);
  };
  report.layout = RATEIO_TRY(lay_out());
  const language::Traits& traits = report.layout.traits;
  if (sequences && !settings.cache_size && !settings.cache_tokens) {
    settings.context = traits.context;
    settings.cache_tokens = cells_for(*sequences, traits.context);
    report.layout = RATEIO_TRY(lay_out());
  }
  report.fits = llama::fits(report.layout, report.sites);
  if (report.fits) {
    // An encoder's run holds one full context.
    report.at_once =
        traits.is_encoder ? 1 : std::min(traits.sequences, traits.cells / traits.context);
    report.most_at_once = traits.is_encoder ? 1 : most_at_once(report);
  }
  if (report.sites.front().is_card)
    report.instances = smallest_instances(report, settings, hardware);
  return report;
}

}  // namespace

int fit(const FitArguments& arguments, Format format) {
  const Result<FitReport> report = estimate(arguments);
  if (!report) {
    log::error("{}", report.error().message);
    return kBadUsage;
  }
  fmt::println("{}", format == Format::kJson ? to_json(*report) : to_text(*report));
  return report->fits ? kDone : kFailed;
}

}  // namespace rateio::cli
