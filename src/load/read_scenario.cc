#include "load/read_scenario.h"

#include <fmt/format.h>

#include <algorithm>
#include <list>

#include "base/text.h"
#include "config/text_file.h"
#include "load/read_stream.h"

namespace rateio::load {
namespace {

using config::Section;
using config::Setting;
using config::YamlNode;

constexpr Duration kLongestRun = std::chrono::hours(24 * 7);

// Flags in the form of settings, so that they are checked by the same code as a file is.
class FlagSettings {
 public:
  Result<> add(const Flag& flag, const std::vector<std::string>& values,
               const std::filesystem::path& folder) {
    Source& source = sources_.emplace_back(
        config::Document{.name = std::string(flag.flag), .folder = folder, .has_lines = false},
        YamlNode{.kind = YamlNode::Kind::kText, .text = values.back()});
    const Setting& setting =
        settings_.emplace(flag.key, Setting(source.document, source.node)).first->second;
    if (flag.scope != Flag::Scope::kStreamMap) return {};
    source.node = {.kind = YamlNode::Kind::kMap};
    for (const std::string& value : values) {
      // An input's name may hold a colon, and a header's value an equals sign.
      size_t end = flag.key == "headers" ? value.find_first_of(":=") : value.find('=');
      if (end == std::string::npos) end = value.rfind(':');
      if (end == std::string::npos) return setting.refuse(fmt::format("write {}", flag.value));
      source.node.children.push_back(
          {.key = std::string(trim(value.substr(0, end))),
           .value = std::make_shared<YamlNode>(YamlNode::Kind::kText, value.substr(end + 1))});
    }
    return {};
  }

  const Setting* find(std::string_view key) const {
    const auto found = settings_.find(key);
    return found == settings_.end() ? nullptr : &found->second;
  }

 private:
  struct Source {
    config::Document document;
    YamlNode node;
  };

  std::list<Source> sources_;
  std::map<std::string_view, Setting> settings_;
};

Result<Duration> read_time(const Setting& setting, Duration longest) {
  const Duration time = RATEIO_TRY(setting.duration());
  if (time > longest) return setting.refuse("is over the limit of " + to_string(longest));
  return time;
}

Result<Duration> read_warmup(const Setting& setting) {
  const std::string text = RATEIO_TRY(setting.text());
  if (text == "0" || parse_duration(text) == Duration::zero()) return Duration::zero();
  return read_time(setting, kLongestRun);
}

// Long enough for each trace to play once.
std::optional<Duration> replay_time(const std::vector<Stream>& streams) {
  std::optional<Duration> longest;
  for (const Stream& stream : streams) {
    if (!stream.arrivals.trace) continue;
    const double seconds =
        static_cast<double>(stream.arrivals.trace->size()) / stream.arrivals.mean_rate();
    const Duration time =
        scaled(std::chrono::seconds(1), std::clamp(seconds, 1e-6, to_seconds(kLongestRun)));
    longest = std::max(longest.value_or(time), time);
  }
  return longest;
}

Result<Scenario> read_settings(const Keys& keys, std::vector<Stream> streams) {
  Scenario scenario{.streams = std::move(streams)};
  if (const Setting* url = keys("url")) {
    scenario.url = RATEIO_TRY(url->locate(net::parse_url(RATEIO_TRY(url->text()))));
  }
  scenario.duration = keys("duration") ? RATEIO_TRY(read_time(*keys("duration"), kLongestRun))
                                       : replay_time(scenario.streams).value_or(scenario.duration);
  if (keys("warmup")) scenario.warmup = RATEIO_TRY(read_warmup(*keys("warmup")));
  if (keys("seed")) scenario.seed = RATEIO_TRY(keys("seed")->integer(0, UINT32_MAX));
  if (const Setting* price = keys("price_per_hour")) {
    scenario.price_per_hour = RATEIO_TRY(price->number(0, 1e9));
  }
  if (const Setting* limit = keys("max_connections")) {
    scenario.max_connections = RATEIO_TRY(limit->integer(1, 65'536));
  }
  const Setting* timeout = keys("timeout");
  if (timeout) scenario.timeout = RATEIO_TRY(read_time(*timeout, kLongestTimeout));
  for (const Stream& stream : scenario.streams) {
    const std::optional<Duration> slo =
        std::max({stream.slo, stream.token_slo.first_token, stream.token_slo.next_token});
    if (!slo) continue;
    if (!timeout) {
      scenario.timeout = std::max(scenario.timeout, std::min(2 * *slo, kLongestTimeout));
    } else if (*slo > scenario.timeout) {
      return timeout->refuse(fmt::format("is shorter than the SLO of stream {}, which is {}",
                                         quote(stream.name), to_string(*slo)));
    }
  }
  return scenario;
}

Result<std::vector<Stream>> read_streams(const Setting& section) {
  const std::vector<Setting> entries = RATEIO_TRY(section.named());
  if (entries.empty() || entries.size() > kMostStreams) {
    return section.refuse(fmt::format("must have from 1 to {} streams", kMostStreams));
  }
  std::vector<Stream> streams;
  for (const Setting& entry : entries) {
    const Section keys = RATEIO_TRY(entry.section(
        {"model",         "version",       "key",         "tenant",  "slo",           "attainment",
         "rate",          "arrivals",      "burstiness",  "trace",   "column",        "speed",
         "concurrency",   "rows",          "length",      "shapes",  "values",        "inputs",
         "parameters",    "headers",       "encoding",    "api",     "first_token",   "next_token",
         "prompt_tokens", "output_tokens", "token_scale", "context", "shared_prefix", "ignore_eos",
         "prompts"}));
    streams.push_back(RATEIO_TRY(
        read_stream(entry.key(), entry, [&](std::string_view key) { return keys[key]; })));
  }
  return streams;
}

}  // namespace

Result<Scenario> read_scenario(const std::filesystem::path& file, const FlagValues& flags) {
  std::error_code ignored;
  const std::filesystem::path here = std::filesystem::current_path(ignored);
  FlagSettings given;
  for (const Flag& flag : kFlags) {
    const auto values = flags.find(flag.key);
    if (values == flags.end() || values->second.empty()) continue;
    if (!file.empty() && flag.scope != Flag::Scope::kScenario) {
      return fail(Code::kInvalid, "{} is for use with no scenario file; give a stream the key {}",
                  flag.flag, flag.key);
    }
    RATEIO_TRY(given.add(flag, values->second, here));
  }

  if (file.empty()) {
    const Keys keys = [&](std::string_view key) { return given.find(key); };
    if (!keys("model") || !(keys("rate") || keys("trace") || keys("concurrency"))) {
      return fail(Code::kInvalid,
                  "give a scenario file, or --model and one of --rate, --trace and --concurrency, "
                  "as in: rateio load --url localhost:8000 --model embed --rate 100 --slo 50ms");
    }
    return read_settings(keys, {RATEIO_TRY(read_stream("", *keys("model"), keys))});
  }

  config::Document document{.name = printable(file.string()),
                            .folder = (here / file).parent_path()};
  const std::string text = RATEIO_TRY(config::read_text_file(file));
  const auto tree = RATEIO_TRY(config::parse_yaml(text, document.name));
  const Setting root(document, *tree);
  const Section top = RATEIO_TRY(root.section({"url", "duration", "warmup", "timeout", "seed",
                                               "price_per_hour", "max_connections", "streams"}));
  if (!top["streams"]) return root.refuse("has no streams");
  const Keys keys = [&](std::string_view key) {
    return given.find(key) ? given.find(key) : top[key];
  };
  return read_settings(keys, RATEIO_TRY(read_streams(*top["streams"])));
}

}  // namespace rateio::load
