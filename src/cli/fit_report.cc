#include "cli/fit_report.h"

#include <fmt/format.h>

#include "backend/llama/sizing.h"
#include "base/text.h"
#include "config/language.h"
#include "wire/json.h"

namespace rateio::cli {
namespace {

using backend::llama::Layout;
using wire::Json;

// Goes on under a value, past its label.
constexpr std::string_view kNextLine = "\n              ";

bool is_on_cards(const FitReport& report) { return report.sites.front().is_card; }

// As libllama counts them, with the output as one.
size_t layers_in_all(const FitReport& report) { return report.outline.layers.size() + 1; }

size_t layers_on_cards(const FitReport& report) {
  return is_on_cards(report) ? layers_in_all(report) - report.layout.host.layers : 0;
}

std::string verdict(const FitReport& report) {
  for (size_t i = 0; i < report.sites.size(); ++i) {
    const Bytes needed = report.layout.parts[i].total();
    if (needed <= report.sites[i].room) continue;
    return fmt::format("It does not fit: it needs at least {} of {}, which has room for {}.",
                       to_string(needed), report.devices[i].name, to_string(report.sites[i].room));
  }
  if (report.layout.host.layers == 0) return "It fits.";
  return fmt::format("It fits in part: {} of its {} layers stay on the host, which is much slower.",
                     report.layout.host.layers, layers_in_all(report));
}

std::string describe_instances(const FitReport& report) {
  std::string text;
  for (const FitReport::Instance& instance : report.instances) {
    if (!instance.profile) continue;
    text += fmt::format("{}{} of {}", text.empty() ? "" : kNextLine, instance.profile->name,
                        instance.card);
  }
  if (!text.empty()) return text;
  return report.instances.empty() ? "this card has no MIG" : "none holds it";
}

std::string table_of_parts(const FitReport& report) {
  constexpr std::string_view kRow = "{:<8}{:<8}{:<12}{:<12}{:<12}{:<12}{}\n";
  std::string text =
      fmt::format(kRow, "DEVICE", "LAYERS", "WEIGHTS", "KV CACHE", "WORKING", "TOTAL", "ROOM");
  const auto add = [&](std::string_view name, const Layout::Part& part, std::string_view room) {
    text += fmt::format(kRow, name, is_on_cards(report) ? part.layers : layers_in_all(report),
                        to_string(part.weights), to_string(part.cache), to_string(part.working),
                        to_string(part.total()), room);
  };
  for (size_t i = 0; i < report.sites.size(); ++i) {
    const device::Device& device = report.devices[i];
    add(device.name, report.layout.parts[i],
        fmt::format("{} of {}", to_string(report.sites[i].room),
                    to_string(device.budget + device.reserve)));
  }
  if (is_on_cards(report)) add("host", report.layout.host, "-");
  return text;
}

Json whole(uint64_t count) { return {static_cast<int64_t>(count)}; }
Json text_of(std::string_view text) { return {printable(text)}; }

Json::Object members_of(const Layout::Part& part) {
  return {{"layers", whole(part.layers)},
          {"weights_bytes", whole(part.weights.count)},
          {"kv_cache_bytes", whole(part.cache.count)},
          {"working_bytes", whole(part.working.count)},
          {"total_bytes", whole(part.total().count)}};
}

}  // namespace

std::string to_text(const FitReport& report) {
  const language::Traits& traits = report.layout.traits;
  std::string text;
  const auto add = [&](std::string_view label, std::string_view value) {
    text += fmt::format("{:<14}{}\n", label, value);
  };
  add("Model", fmt::format("{} ({}{})", report.model, printable(report.outline.architecture),
                           traits.is_encoder ? ", an encoder" : ""));
  add("Weights", to_string(report.outline.weights()));
  add("Context", fmt::format("{} tokens, of the {} that it was trained for", traits.context,
                             report.outline.trained_context));
  add("KV cache", traits.cell_size == Bytes{}
                      ? "none"
                      : fmt::format("{} a token as {}, for {} tokens", to_string(traits.cell_size),
                                    config::to_string(report.layout.cache_type), traits.cells));
  if (const Bytes state = backend::llama::state_size(report.outline); state > Bytes{}) {
    add("State", to_string(state) + " a sequence, in working memory");
  }
  if (report.fits && !traits.is_encoder) {
    add("Sequences", fmt::format("{} at once with a full context, or up to {} with less",
                                 report.at_once, traits.sequences));
    add("Room for", fmt::format("{} with a full context, given the cache", report.most_at_once));
  }
  if (report.fits && is_on_cards(report)) {
    add("Offloaded", fmt::format("{} of {} layers are on the card{}", layers_on_cards(report),
                                 layers_in_all(report), report.sites.size() > 1 ? "s" : ""));
  }
  if (is_on_cards(report)) add("Smallest MIG", describe_instances(report));
  return fmt::format("{}\n{}\n{}", text, table_of_parts(report), verdict(report));
}

std::string to_json(const FitReport& report) {
  const Layout& layout = report.layout;
  Json::Array devices;
  Bytes total;
  for (size_t i = 0; i < layout.parts.size(); ++i) {
    const device::Device& device = report.devices[i];
    Json::Object members{{"name", text_of(device.name)},
                         {"memory_bytes", whole((device.budget + device.reserve).count)},
                         {"reserve_bytes", whole(device.reserve.count)},
                         {"room_bytes", whole(report.sites[i].room.count)}};
    for (auto& member : members_of(layout.parts[i])) members.push_back(std::move(member));
    devices.push_back({std::move(members)});
    total = total + layout.parts[i].total();
  }
  Json::Array instances;
  for (const FitReport::Instance& instance : report.instances) {
    instances.push_back(
        {Json::Object{{"card", text_of(instance.card)},
                      {"profile", instance.profile ? text_of(instance.profile->name) : Json{}}}});
  }
  return wire::to_string({Json::Object{
      {"model", text_of(report.model)},
      {"architecture", text_of(report.outline.architecture)},
      {"fits", {report.fits}},
      {"detail", {verdict(report)}},
      {"weights_bytes", whole(report.outline.weights().count)},
      {"total_bytes", whole(total.count)},
      {"context", whole(layout.traits.context)},
      {"trained_context", whole(report.outline.trained_context)},
      {"kv_type", text_of(config::to_string(layout.cache_type))},
      {"kv_bytes_per_token", whole(layout.traits.cell_size.count)},
      {"kv_tokens", whole(layout.traits.cells)},
      {"state_bytes_per_sequence", whole(backend::llama::state_size(report.outline).count)},
      {"max_batch", whole(layout.traits.sequences)},
      {"sequences", whole(report.at_once)},
      {"most_sequences", whole(report.most_at_once)},
      {"layers", whole(layers_in_all(report))},
      {"layers_on_cards", whole(report.fits ? layers_on_cards(report) : 0)},
      {"devices", {std::move(devices)}},
      {"host", is_on_cards(report) ? Json{members_of(layout.host)} : Json{}},
      {"mig", {std::move(instances)}},
  }});
}

}  // namespace rateio::cli
