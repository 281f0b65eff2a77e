#include "config/canary.h"

#include <fmt/format.h>

#include "base/text.h"
#include "config/names.h"
#include "config/repository.h"
#include "config/source.h"
#include "config/upstream.h"

namespace rateio::config {
namespace {

using Files = std::map<int64_t, std::filesystem::path>;

constexpr size_t kMostSteps = 20;
constexpr uint32_t kMostRequests = 1'000'000'000;
constexpr int64_t kHighestVersion = 999'999'999'999'999'999;

Result<int64_t> read_version(const Setting& setting) {
  const std::string text = RATEIO_TRY(setting.text());
  const int64_t number = parse_digits(text).value_or(0);
  if (number >= 1 && number <= kHighestVersion) return number;
  return setting.refuse(
      fmt::format("must be a whole number from 1 up, of at most 18 digits, not {}", quote(text)));
}

Result<pool::RolloutStep> read_step(const Setting& item) {
  constexpr std::string_view kShadow = "shadow";
  const std::string text = lower(RATEIO_TRY(item.text()));
  const bool is_shadow = text.starts_with(kShadow);
  if (text == kShadow) return pool::RolloutStep{1, true};
  // So that the part of "shadow 10%" is read as any other percentage is.
  Document alone;
  const YamlNode part{.kind = YamlNode::Kind::kText,
                      .text = text.substr(is_shadow ? kShadow.size() : 0)};
  if (const Result<double> read = Setting(alone, part).percent(0.001, 1)) {
    return pool::RolloutStep{*read, is_shadow};
  }
  return item.refuse(
      fmt::format(R"(a step is "shadow", "shadow 10%" or a percentage from 0.1% to 100%, not {}{})",
                  quote(text), text.contains(',') ? "; a list is written [shadow, 5%]" : ""));
}

Result<std::vector<pool::RolloutStep>> read_steps(const Setting& list) {
  const std::vector<Setting> items = list.items();
  if (items.size() > kMostSteps) {
    return list.refuse(fmt::format("has more than the limit of {} steps", kMostSteps));
  }
  std::vector<pool::RolloutStep> steps;
  for (const Setting& item : items) {
    const pool::RolloutStep step = RATEIO_TRY(read_step(item));
    if (!steps.empty() && std::pair(!step.is_shadow, step.part) <
                              std::pair(!steps.back().is_shadow, steps.back().part)) {
      return item.refuse("steps must not shrink, and shadows come first");
    }
    if (!step.is_shadow && step.part > 0.99) {
      // That is the promotion, which follows the last step in any case.
      if (step.part == 1 && &item == &items.back()) break;
      return item.refuse("a step must leave the stable version 1% to be compared with");
    }
    steps.push_back(step);
  }
  if (steps.empty()) return list.refuse("needs a step below 100%, such as shadow or 5%");
  return steps;
}

Result<> read_tolerances(const Setting& section, pool::RolloutTerms& terms) {
  const Section keys =
      RATEIO_TRY(section.section({"errors", "latency", "latency_slack", "neighbours"}));
  if (const Setting* own = keys["errors"]) terms.errors = RATEIO_TRY(own->percent(0.0001, 0.25));
  if (const Setting* own = keys["latency"]) terms.latency = RATEIO_TRY(own->percent(0.01, 100));
  if (const Setting* own = keys["latency_slack"]) terms.latency_slack = RATEIO_TRY(own->duration());
  if (const Setting* own = keys["neighbours"]) {
    terms.neighbours = RATEIO_TRY(own->percent(0.0001, 0.25));
  }
  return {};
}

Result<pool::RolloutTerms> read_terms(const Section& keys) {
  pool::RolloutTerms terms;
  if (const Setting* steps = keys["steps"]) terms.steps = RATEIO_TRY(read_steps(*steps));
  if (const Setting* time = keys["step_time"]) terms.step_time = RATEIO_TRY(time->duration());
  if (const Setting* count = keys["min_requests"]) {
    terms.min_requests = RATEIO_TRY(count->integer(1, kMostRequests));
  }
  if (const Setting* section = keys["tolerance"]) RATEIO_TRY(read_tolerances(*section, terms));
  if (const Setting* promote = keys["promote"]) {
    terms.promotes_itself = RATEIO_TRY(promote->choice({"auto", "manual"})) == "auto";
  }
  return terms;
}

// A repository's versions share their config.pbtxt.
Model sibling_of(const Model& model, int64_t version, Source source) {
  Model made = version_from(model, model.name);
  made.version = version;
  made.triton = model.triton;
  set_source(made, std::move(source));
  return made;
}

Result<Model> from_folder(const Setting& version, const Files& files, const Model& model) {
  const int64_t number = RATEIO_TRY(read_version(version));
  if (!files.contains(number)) {
    return version.refuse(fmt::format("the repository has no folder for version {}", number));
  }
  return sibling_of(model, number, files.at(number));
}

Result<Model> from_path(const Setting& path, const Setting* version, const Model& stable) {
  const std::string text = RATEIO_TRY(path.text());
  if (!version && stable.version >= kHighestVersion) return path.refuse("needs a version");
  const int64_t number = version ? RATEIO_TRY(read_version(*version)) : stable.version + 1;
  if (stable.ensemble) {
    Model other =
        RATEIO_TRY(path.locate(resolve_path(text, path.folder()).and_then(read_model_folder)));
    if (!other.ensemble) {
      return path.refuse(other.problem.value_or("must be the folder of another ensemble"));
    }
    other.name = stable.name;
    other.version = number;
    return other;
  }
  Model made =
      sibling_of(stable, number, RATEIO_TRY(path.locate(parse_source(text, path.folder()))));
  if (made.language.has_value() != stable.language.has_value() && !stable.problem &&
      !stable.upstream) {
    return path.refuse("one version is a GGUF model and one is not, so no request would suit both");
  }
  return made;
}

Result<Model> from_upstream(const Setting& section, const Setting* version, const Model& stable) {
  if (!version && stable.version >= kHighestVersion) return section.refuse("needs a version");
  Model made{.name = stable.name,
             .version = version ? RATEIO_TRY(read_version(*version)) : stable.version + 1};
  RATEIO_TRY(read_upstream(section, made));
  if (stable.upstream && (made.upstream->takes_text() < stable.upstream->takes_text() ||
                          made.upstream->takes_tensors() < stable.upstream->takes_tensors())) {
    return section.refuse("its protocol does not take the stable version's requests");
  }
  return made;
}

Result<> read_canary(const Setting& section, bool is_stable_named, const Files& files,
                     std::vector<Model>& versions) {
  const Section keys =
      RATEIO_TRY(section.section({"path", "upstream", "version", "steps", "step_time",
                                  "min_requests", "tolerance", "promote"}));
  Canary canary{RATEIO_TRY(read_terms(keys))};
  const Setting* version = keys["version"];
  canary.is_named = version != nullptr;
  Model stable = versions.back();
  Model tried;
  if (const Setting* upstream = keys["upstream"]) {
    if (keys["path"]) return upstream->refuse("a canary has a path or an upstream, not both");
    tried = RATEIO_TRY(from_upstream(*upstream, version, stable));
  } else if (const Setting* path = keys["path"]) {
    tried = RATEIO_TRY(from_path(*path, version, stable));
  } else if (stable.ensemble) {
    return section.refuse("needs the path of another ensemble, since its versions have one config");
  } else if (files.empty()) {
    // So does a repository's model whose folder is at fault, and it fails alone.
    if (stable.problem && stable.stamp.empty()) return {};
    return section.refuse("needs a path or an upstream, since the model is not from a repository");
  } else {
    tried = version ? RATEIO_TRY(from_folder(*version, files, stable))
                    : sibling_of(stable, files.rbegin()->first, files.rbegin()->second);
    if (!is_stable_named) {
      canary.candidates = files;
      auto below = files.find(tried.version);
      if (below != files.begin()) --below;
      stable = sibling_of(stable, below->first, below->second);
    }
  }
  tried.canary = std::make_shared<const Canary>(std::move(canary));
  if (tried.version != stable.version) {
    tried.replaces = stable.version;
    versions = {std::move(stable), std::move(tried)};
  } else if (keys["path"] || keys["upstream"]) {
    return version->refuse("is the stable version's number; give the canary one of its own");
  } else {
    versions = {std::move(tried)};
  }
  return {};
}

}  // namespace

Result<> read_versions(const Section& keys, std::vector<Model>& versions) {
  const Setting* version = keys["version"];
  const Setting* canary = keys["canary"];
  if (!version && !canary) return {};
  const Files files =
      keys["path"] || keys["upstream"] ? Files() : find_version_files(versions.back());
  if (version && files.empty()) {
    versions.resize(1);
    versions[0].version = RATEIO_TRY(read_version(*version));
  } else if (version) {
    Model named = RATEIO_TRY(from_folder(*version, files, versions.back()));
    versions = {std::move(named)};
  }
  if (!canary) return {};
  return read_canary(*canary, version != nullptr, files, versions);
}

}  // namespace rateio::config
