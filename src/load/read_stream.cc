#include "load/read_stream.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/number.h"
#include "base/text.h"
#include "config/key.h"
#include "config/names.h"
#include "config/text_file.h"
#include "load/read_language.h"

namespace rateio::load {
namespace {

using config::Setting;
using config::YamlNode;

constexpr int64_t kLargestAxis = 1 << 24;
constexpr uint32_t kHighestConcurrency = 65'536;

// As "1.500" is in much of the world.
bool may_be_thousands(std::string_view number) {
  return number.size() > 4 && number.size() < 8 && number[number.size() - 4] == '.' &&
         number.front() != '0';
}

// A list, such as [1, 3, 224], is joined by `joint`.
Result<std::string> joined_text(const Setting& setting, std::string_view joint) {
  if (setting.node().kind != YamlNode::Kind::kList) return setting.text();
  std::string text;
  for (const Setting& item : setting.items()) {
    text.append(text.empty() ? "" : joint).append(RATEIO_TRY(item.text()));
  }
  return text;
}

Result<std::string> utf8_text(const Setting& setting) {
  std::string text = RATEIO_TRY(setting.text());
  if (!is_utf8(text)) return setting.refuse("is not UTF-8; save the file in that encoding");
  return text;
}

template <typename T>
Result<Range<T>> read_range(const Setting& setting, T least, T most) {
  const std::string written = RATEIO_TRY(joined_text(setting, ".."));
  std::string text = written;
  std::erase(text, '_');
  if (std::is_floating_point_v<T> && text.ends_with("/s")) text.resize(text.size() - 2);
  const auto [from, to] = split_range(text);
  if (may_be_thousands(from) || may_be_thousands(to)) {
    return setting.refuse(fmt::format(
        "{} may mean thousands or a fraction; write it with no point, or with another digit",
        quote(written)));
  }
  const auto first = parse_finite<T>(from);
  const auto last = parse_finite<T>(to);
  if (!first || !last || std::min(*first, *last) < least || std::max(*first, *last) > most) {
    return setting.refuse(
        fmt::format("must be a {}number from {} to {}, or a range such as 4..20, not {}",
                    std::is_integral_v<T> ? "whole " : "", least, most, quote(written)));
  }
  return Range<T>{*first, *last};
}

Result<Arrivals> read_replay(const Setting& file, const Keys& keys, Trace trace) {
  RATEIO_TRY(exclude(keys, "rate", {"speed"}));
  const double speed = keys("speed") ? RATEIO_TRY(keys("speed")->number(0.001, 1e6)) : 1;
  const double rate = speed * static_cast<double>(trace.size()) / to_seconds(period(trace));
  if (rate > kHighestRate && !keys("rate")) {
    return file.refuse(fmt::format("would send {:.0f} requests a second; the limit is {:.0f}", rate,
                                   kHighestRate));
  }
  return Arrivals{.pattern = Arrivals::Pattern::kTrace,
                  .first_rate = rate,
                  .last_rate = rate,
                  .trace = std::make_shared<const Trace>(std::move(trace))};
}

// Empty where there is no trace.
Result<Recording> read_recording(const Keys& keys) {
  const TraceColumns columns = RATEIO_TRY(read_trace_columns(keys));
  const Setting* file = keys("trace");
  if (!file) return Recording();
  return file->locate(read_trace(RATEIO_TRY(file->path()), columns));
}

Result<Arrivals> read_arrivals(const Setting& whole, const Keys& keys, Trace times) {
  const Setting* trace = keys("trace");
  const Setting* rate = keys("rate");
  if (!trace && !rate) return whole.refuse("needs a rate, a trace or a concurrency");
  std::string_view kind = trace ? "trace" : "poisson";
  if (keys("burstiness") && !trace) kind = "bursty";
  if (const Setting* named = keys("arrivals")) {
    kind = RATEIO_TRY(named->choice({"poisson", "constant", "bursty", "ramp", "trace"}));
    if ((kind == "trace") != (trace != nullptr)) {
      return named->refuse(trace ? "does not go with a trace" : "needs the key trace, with a file");
    }
  }
  for (const std::string_view key : {"speed", "column"}) {
    if (keys(key) && !trace) return keys(key)->refuse("is only for a trace");
  }

  Arrivals arrivals = trace ? RATEIO_TRY(read_replay(*trace, keys, std::move(times))) : Arrivals();
  if (kind == "constant") arrivals.pattern = Arrivals::Pattern::kConstant;
  if (kind == "bursty") arrivals.pattern = Arrivals::Pattern::kBursty;
  if (const Setting* burstiness = keys("burstiness")) {
    if (kind != "bursty") return burstiness->refuse("is only for bursty arrivals");
    arrivals.burstiness = RATEIO_TRY(burstiness->number(0.1, 100));
  }
  if (rate) {
    const Range<double> rates = RATEIO_TRY(read_range(*rate, 0.0, kHighestRate));
    arrivals.first_rate = rates.least;
    arrivals.last_rate = rates.most;
    if (arrivals.mean_rate() == 0) return rate->refuse("must be above zero");
    if (kind == "ramp" && rates.least == rates.most) {
      return rate->refuse("a ramp needs a first and a last rate, such as 10..500");
    }
  }
  return arrivals;
}

Result<Shape> read_shape(const Setting& setting) {
  Shape shape;
  if (setting.node().kind == YamlNode::Kind::kList && setting.empty()) return shape;
  const std::string written = RATEIO_TRY(joined_text(setting, ","));
  std::string text = lower(written);
  std::erase_if(text, [](char c) { return c == '[' || c == ']'; });
  std::ranges::replace(text, 'x', ',');
  for (const auto part : std::views::split(text, ',')) {
    const auto size = config::parse_digits(trim(std::string_view(part)));
    if (!size) {
      return setting.refuse("must be sizes such as [1, 3, 224, 224], not " + quote(written));
    }
    shape.push_back(*size);
  }
  std::ignore = RATEIO_TRY(setting.locate(count_elements(shape)));
  return shape;
}

// None, where the key was not given.
Result<std::vector<Setting>> entries_of(const Setting* map) {
  if (!map || map->empty()) return {};
  // No name is shown, since it may be a secret that lacks the space after its colon.
  const auto is_whole = [](const YamlNode::Child& entry) {
    return !entry.key.empty() && is_utf8(entry.key) && entry.value->kind != YamlNode::Kind::kNull;
  };
  if (map->node().kind != YamlNode::Kind::kMap ||
      !std::ranges::all_of(map->node().children, is_whole)) {
    return map->refuse(R"(must be a section of "NAME: VALUE" lines, each with its space)");
  }
  return map->entries();
}

Result<Inputs> read_inputs(const Keys& keys) {
  RATEIO_TRY(exclude(keys, "inputs", {"rows", "length", "shapes", "values"}));
  Inputs inputs;
  inputs.rows = RATEIO_TRY(read_sizes(keys("rows"), kLargestAxis));
  inputs.length = RATEIO_TRY(read_sizes(keys("length"), kLargestAxis));
  for (const Setting& entry : RATEIO_TRY(entries_of(keys("shapes")))) {
    inputs.shapes[entry.key()] = RATEIO_TRY(read_shape(entry));
  }
  for (const Setting& entry : RATEIO_TRY(entries_of(keys("values")))) {
    inputs.values[entry.key()] = RATEIO_TRY(joined_text(entry, ".."));
  }
  if (const Setting* file = keys("inputs")) {
    const std::filesystem::path path = RATEIO_TRY(file->path());
    inputs.file = printable(path.string());
    inputs.file_text = std::make_shared<const std::string>(
        RATEIO_TRY(file->locate(config::read_text_file(path, kLargestInputsFile))));
  }
  return inputs;
}

Result<wire::RequestParameters::mapped_type> read_parameter(const Setting& entry) {
  std::string text = RATEIO_TRY(utf8_text(entry));
  if (const auto whole = parse_finite<int64_t>(text)) return *whole;
  if (entry.key() == "timeout") return RATEIO_TRY(entry.duration()) / std::chrono::microseconds(1);
  if (const auto real = parse_finite<double>(text)) return *real;
  if (lower(text) == "true" || lower(text) == "false") return lower(text) == "true";
  return text;
}

Result<std::string> read_key(const Setting& setting) {
  const auto source = config::read_key_source(setting);
  if (!source || source->scheme == "sha256") {
    return setting.refuse("a key is written env:NAME or file:PATH, and never as itself");
  }
  return setting.locate(config::read_secret(*source, setting.folder()));
}

Result<net::ClientHeaders> read_headers(const Keys& keys) {
  net::ClientHeaders headers;
  for (const Setting& entry : RATEIO_TRY(entries_of(keys("headers")))) {
    std::string name = lower(entry.key());
    std::string value = RATEIO_TRY(entry.text());
    if (name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string::npos ||
        !std::ranges::all_of(value, [](char c) { return c >= ' ' && c <= '~'; })) {
      return keys("headers")->refuse(
          "a name has letters, digits and - _ . and a value is one line of ASCII");
    }
    if (name == "content-length" || name == "transfer-encoding" || name == "content-type" ||
        (name == "authorization" && keys("key"))) {
      return entry.refuse("is a header that rateio load sets itself");
    }
    headers.emplace_back(std::move(name), std::move(value));
  }
  if (const Setting* key = keys("key")) {
    headers.emplace_back("authorization", "Bearer " + RATEIO_TRY(read_key(*key)));
  }
  return headers;
}

}  // namespace

Result<> exclude(const Keys& keys, std::string_view key, config::Words others) {
  for (const std::string_view other : others) {
    if (keys(key) && keys(other)) {
      return keys(other)->refuse(fmt::format("does not go with {}; remove one of them", key));
    }
  }
  return {};
}

Result<std::optional<Range<int64_t>>> read_sizes(const Setting* setting, int64_t most) {
  if (!setting) return std::nullopt;
  const auto [first, last] = RATEIO_TRY(read_range<int64_t>(*setting, 1, most));
  return Range{std::min(first, last), std::max(first, last)};
}

std::pair<std::string_view, std::string_view> split_range(std::string_view text) {
  for (const std::string_view joint : {"..", " to ", "–", "-"}) {
    // A dash at the start, or after an exponent's "e", is a sign.
    const size_t at = text.find(joint, 1);
    if (at != std::string_view::npos && text[at - 1] != 'e' && text[at - 1] != 'E') {
      return {trim(text.substr(0, at)), trim(text.substr(at + joint.size()))};
    }
  }
  return {trim(text), trim(text)};
}

Result<Stream> read_stream(std::string name, const Setting& whole, const Keys& keys) {
  if (!keys("model")) return whole.refuse("needs a model");
  Stream stream;
  stream.model.name = RATEIO_TRY(utf8_text(*keys("model")));
  if (keys("version")) stream.model.version = RATEIO_TRY(utf8_text(*keys("version")));
  stream.name = name.empty() ? stream.model.name : std::move(name);
  stream.tenant = keys("tenant") ? RATEIO_TRY(utf8_text(*keys("tenant"))) : stream.name;
  stream.headers = RATEIO_TRY(read_headers(keys));
  RATEIO_TRY(
      exclude(keys, "concurrency", {"rate", "trace", "arrivals", "burstiness", "speed", "column"}));
  Recording recording = RATEIO_TRY(read_recording(keys));
  if (const Setting* concurrency = keys("concurrency")) {
    stream.concurrency = RATEIO_TRY(concurrency->integer(1, kHighestConcurrency));
  } else {
    stream.arrivals = RATEIO_TRY(read_arrivals(whole, keys, std::move(recording.times)));
  }
  stream.inputs = RATEIO_TRY(read_inputs(keys));
  RATEIO_TRY(read_language(stream, keys, recording));
  if (const Setting* attainment = keys("attainment")) {
    if (!stream.has_slo()) return attainment->refuse("needs an slo");
    stream.target = RATEIO_TRY(attainment->percent(0.01, 1));
  }
  for (const Setting& entry : RATEIO_TRY(entries_of(keys("parameters")))) {
    stream.parameters[entry.key()] = RATEIO_TRY(read_parameter(entry));
  }
  if (const Setting* encoding = keys("encoding")) {
    stream.binary = RATEIO_TRY(encoding->choice({"binary", "json"})) == "binary";
  }
  return stream;
}

}  // namespace rateio::load
