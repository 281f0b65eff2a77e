#include "config/models.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "config/canary.h"
#include "config/encoder.h"
#include "config/language.h"
#include "config/loading.h"
#include "config/names.h"
#include "config/padding.h"
#include "config/python.h"
#include "config/sharing.h"
#include "config/source.h"
#include "config/triton/options.h"
#include "config/triton_config.h"
#include "config/upstream.h"

namespace rateio::config {
namespace {

// For a model whose entry sets a limit of its own.
void drop_queue_sizes(Model& model) {
  if (options_of(model).queues.empty()) return;
  TritonOptions options = options_of(model);
  for (QueuePolicy& queue : options.queues) queue.most_waiting = 0;
  model.triton->options = std::make_shared<const TritonOptions>(std::move(options));
}

Result<std::vector<std::string>> read_tenant_names(const Setting& list,
                                                   std::span<const Tenant> tenants) {
  if (list.empty()) return list.refuse("is empty; list tenants, or remove the key to allow all");
  std::vector<std::string_view> known;
  for (const Tenant& tenant : tenants) known.emplace_back(tenant.name);
  std::vector<std::string> names;
  for (const Setting& item : list.items()) {
    std::string name = RATEIO_TRY(item.text());
    if (!std::ranges::contains(known, name)) {
      std::string hint =
          name.contains(',') ? "; a list is written [a, b]" : suggestion(name, known);
      if (hint.empty()) hint = "; define it under the top-level \"tenants\"";
      return item.refuse(fmt::format("unknown tenant {}{}", quote(name), hint));
    }
    if (!std::ranges::contains(names, name)) names.push_back(std::move(name));
  }
  return names;
}

Result<> read_slo(const Setting& slo, Model& model) {
  if (slo.node().kind != YamlNode::Kind::kMap || slo.empty()) {
    model.slo = RATEIO_TRY(slo.duration());
    return {};
  }
  const Section keys = RATEIO_TRY(slo.section({"first_token", "next_token"}));
  if (const Setting* first = keys["first_token"]) model.slo = RATEIO_TRY(first->duration());
  if (const Setting* next = keys["next_token"]) {
    const Duration gap = RATEIO_TRY(next->duration());
    if (model.language) model.language->next_token = gap;
  }
  if (model.upstream) {
    if (const Setting* next = keys["next_token"]) next->warn("has no effect on an upstream model");
  } else if (!model.language && !model.problem) {
    model.problem = slo.where() +
                    ": first_token and next_token are for language models, whose paths end in "
                    ".gguf; write one duration, such as 50ms";
  }
  return {};
}

Result<> read_settings(const Section& keys, std::span<const Tenant> tenants, Model& model) {
  if (const Setting* list = keys["tenants"]) {
    model.tenants = RATEIO_TRY(read_tenant_names(*list, tenants));
  }
  if (const Setting* slo = keys["slo"]) RATEIO_TRY(read_slo(*slo, model));
  if (const Setting* timeout = keys["timeout"]) model.timeout = RATEIO_TRY(timeout->duration());
  if (const Setting* overload = keys["overload"]) {
    const bool shed = RATEIO_TRY(overload->choice({"shed", "queue"})) == "shed";
    model.overload = shed ? Model::Overload::kShed : Model::Overload::kQueue;
  }
  if (const Setting* interruptible = keys["interruptible"]) {
    model.interruptible = RATEIO_TRY(interruptible->boolean());
  }
  if (const Setting* rows = keys["max_batch"]) {
    model.max_batch = RATEIO_TRY(rows->integer(1, kLargestBatch));
  }
  if (const Setting* length = keys["max_queue"]) {
    model.max_queue = RATEIO_TRY(length->integer(1, kLongestQueue));
    drop_queue_sizes(model);
  }
  if (const Setting* rank = keys["class"]) model.highest_class = RATEIO_TRY(read_class(*rank));
  // The rest are for its local version, if it has one.
  if (model.upstream) return {};
  if (const Setting* pad = keys["pad"]) model.padding = RATEIO_TRY(read_padding(*pad));
  if (const Setting* list = keys["devices"]) model.devices = RATEIO_TRY(read_device_names(*list));
  if (const Setting* python = keys["python"]) RATEIO_TRY(read_python(*python, model));
  if (const Setting* encoder = keys["encoder"]) RATEIO_TRY(read_encoder(*encoder, model));
  RATEIO_TRY(read_language(keys, model));
  return read_residency(keys, model);
}

}  // namespace

Result<> ModelList::add(std::vector<Model> versions, std::string origin) {
  const std::string name = versions.at(0).name;
  if (const auto taken = by_name_.find(name); taken != by_name_.end()) {
    return fail(Code::kInvalid, "two models are named {}: {} and {}", quote(name),
                taken->second.origin, origin);
  }
  RATEIO_TRY(count(versions.size(), origin));
  by_name_[name] = {std::move(versions), std::move(origin)};
  return {};
}

Result<> ModelList::count(size_t versions, std::string_view origin) {
  count_ += versions;
  if (count_ <= kMostModels) return {};
  return fail(Code::kInvalid, "{} goes over the limit of {} model versions", origin, kMostModels);
}

Result<> ModelList::add_entry(const Setting& entry, const Section& keys) {
  const Setting* path = keys["path"];
  const Setting* upstream = keys["upstream"];
  const auto namesake = by_name_.find(entry.key());
  if (!path && !upstream) {
    if (namesake != by_name_.end()) return {};
    std::vector<std::string_view> names;
    names.reserve(by_name_.size());
    for (const auto& [name, versions] : by_name_) names.emplace_back(name);
    return entry.refuse("has no path, and no repository has a model of this name" +
                        suggestion(entry.key(), names));
  }
  if (path && upstream) return upstream->refuse("a model has a path or an upstream, not both");
  // That is the way out for a repository's model that cannot run here.
  if (upstream && namesake != by_name_.end() && namesake->second.models.back().problem) {
    count_ -= namesake->second.models.size();
    by_name_.erase(namesake);
  } else if (namesake != by_name_.end()) {
    const Setting& source = path ? *path : *upstream;
    return source.refuse(
        fmt::format("{} has the same name; rename one, or remove this key to add settings to it",
                    namesake->second.origin));
  }

  Model model{.name = entry.key()};
  if (path) {
    const std::string text = RATEIO_TRY(path->text());
    set_source(model, RATEIO_TRY(path->locate(parse_source(text, path->folder()))));
  } else {
    RATEIO_TRY(read_upstream(*upstream, model));
  }
  return add({std::move(model)}, entry.where());
}

Result<> ModelList::read_section(const Setting& section, std::span<const Tenant> tenants) {
  const std::vector<Setting> entries = RATEIO_TRY(section.named());
  for (const Setting& entry : entries) {
    const Section keys = RATEIO_TRY(entry.section(
        {"path",      "tenants",      "slo",           "timeout",  "overload", "max_batch",
         "max_queue", "class",        "interruptible", "devices",  "pad",      "upstream",
         "load",      "unload_after", "context",       "kv_cache", "threads",  "chat_template",
         "worker",    "version",      "canary",        "python",   "encoder"}));
    RATEIO_TRY(add_entry(entry, keys));
    std::vector<Model>& versions = by_name_.at(entry.key()).models;
    count_ -= versions.size();
    RATEIO_TRY(read_versions(keys, versions));
    RATEIO_TRY(count(versions.size(), entry.where()));
    if (std::ranges::all_of(versions, [](const Model& own) { return own.upstream != nullptr; })) {
      RATEIO_TRY(refuse_local_keys(keys));
    }
    for (Model& model : versions) RATEIO_TRY(read_settings(keys, tenants, model));
  }
  return {};
}

std::vector<Model> ModelList::sorted() const {
  std::vector<Model> all;
  for (const auto& [name, versions] : by_name_) {
    const auto first = all.insert(all.end(), versions.models.begin(), versions.models.end());
    std::ranges::sort(first, all.end(), {}, &Model::version);
  }
  return all;
}

}  // namespace rateio::config
