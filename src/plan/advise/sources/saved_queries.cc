#include "plan/advise/sources/saved_queries.h"

#include <fmt/format.h>

#include <cmath>

#include "base/text.h"
#include "wire/json.h"

namespace rateio::plan::advise::sources {
namespace {

using wire::Json;

// What an object has of a series, whose members come in any order.
struct Parts {
  std::optional<Labels> metric;
  // A data frame's fields. The first is the time.
  std::vector<Labels> fields;
  // Lists within lists are flattened.
  std::vector<double> values;
  std::vector<double> timestamps;
};

Labels labels_in(const Json* json) {
  Labels labels;
  if (json == nullptr || json->as<Json::Object>() == nullptr) return labels;
  for (const auto& [name, value] : *json->as<Json::Object>()) {
    const auto* text = value.as<std::string>();
    if (!value.is_null()) labels[name] = text != nullptr ? *text : to_string(value);
  }
  return labels;
}

std::vector<Labels> fields_in(const Json& schema) {
  std::vector<Labels> fields;
  const Json* list = schema.find("fields");
  if (list == nullptr || list->as<Json::Array>() == nullptr) return fields;
  for (const Json& field : *list->as<Json::Array>()) {
    fields.push_back(labels_in(field.find("labels")));
  }
  return fields;
}

// A document may be gigabytes, so only labels are ever parsed into a tree.
class Walker {
 public:
  Walker(Recorder& recorder, Input& input, const Metric* unnamed)
      : recorder_(recorder), input_(input), unnamed_(unnamed) {}

  Result<size_t> walk_all() {
    while (peek() != '\0') RATEIO_TRY(walk(0));
    RATEIO_TRY(input_.status());
    if (!input_.window().empty()) return malformed();
    return known_;
  }

 private:
  // The next character that is no space, or zero at the end.
  char peek() {
    while (!input_.window().empty() || input_.read_more()) {
      const char c = input_.window().front();
      if (c != ' ' && c != '\n' && c != '\r' && c != '\t' && c != '\x1A') return c;
      line_ += c == '\n' ? 1 : 0;
      input_.consume(1);
    }
    return '\0';
  }

  bool take(char wanted) {
    if (peek() != wanted) return false;
    input_.consume(1);
    return true;
  }

  std::unexpected<Error> refuse(std::string_view why) const {
    return fail(Code::kInvalid, "{}: line {}: {}", input_.name(), line_, why);
  }

  std::unexpected<Error> malformed() {
    if (const Result<> status = input_.status(); !status) return std::unexpected(status.error());
    if (peek() == '\0') return refuse("the JSON stops short; save it again");
    const std::string_view rest = input_.window().substr(0, 20);
    return refuse(fmt::format("this is not JSON, at {}", quote(rest.substr(0, rest.find('\n')))));
  }

  // The text from here up to the first character that `ends` it, or none if there is no such.
  std::optional<std::string_view> span_until(auto ends) {
    for (size_t at = 0;;) {
      const std::string_view window = input_.window();
      for (; at < window.size(); ++at) {
        if (ends(window[at])) return window.substr(0, at);
      }
      if (at > kLongestLine.count || !input_.read_more()) return std::nullopt;
    }
  }

  // A string without its quotes and with its escapes, or a number or word. Valid until the next.
  std::optional<std::string_view> take_scalar() {
    const bool is_string = take('"');
    bool is_escaped = false;
    const auto text = is_string ? span_until([&](char c) {
      return !std::exchange(is_escaped, c == '\\' && !is_escaped) && c == '"';
    })
                                : span_until([](char c) {
                                    return c == ',' || c == ']' || c == '}' || c == ':' ||
                                           static_cast<uint8_t>(c) <= ' ';
                                  });
    if (!text || (!is_string && text->empty())) return std::nullopt;
    input_.consume(text->size() + (is_string ? 1 : 0));
    return text;
  }

  Result<Json> take_tree() {
    int depth = 0;
    bool is_quoted = false;
    bool is_escaped = false;
    const auto inside = span_until([&](char c) {
      if (std::exchange(is_escaped, c == '\\' && !is_escaped)) return false;
      is_quoted ^= c == '"';
      if (!is_quoted) depth += int{c == '{'} - int{c == '}'};
      return depth == 0;
    });
    if (!inside) return refuse("the JSON stops short, or has over 1 MiB of labels");
    const std::string_view text = input_.window().substr(0, inside->size() + 1);
    Result<Json> tree = wire::parse_json(text);
    if (!tree) return refuse(tree.error().message);
    line_ += static_cast<size_t>(std::ranges::count(text, '\n'));
    input_.consume(text.size());
    return tree;
  }

  // From a list of numbers, or of lists of them. They may be in strings.
  Result<> take_numbers(std::vector<double>& numbers, size_t depth) {
    numbers.clear();
    for (size_t open = 0;;) {
      while (take('[')) ++open;
      if (peek() == '{') {
        RATEIO_TRY(walk(depth + 1));
      } else if (peek() != ']') {
        const auto text = take_scalar();
        if (!text) return malformed();
        if (numbers.size() == kMostNumbersASeries) {
          return refuse(fmt::format("a series has over {} points", kMostNumbersASeries / 2));
        }
        const std::optional<double> number = parse_number(*text);
        if (!number && *text != "null" && !text->empty() && stray_.empty()) stray_ = quote(*text);
        numbers.push_back(number.value_or(NAN));
      }
      while (open > 0 && take(']')) --open;
      if (open == 0) return {};
      if (!take(',')) return malformed();
    }
  }

  Result<> walk_member(std::string_view name, Parts& parts, size_t depth) {
    const char first = peek();
    if (first == '{' && (name == "metric" || name == "schema")) {
      const Json tree = RATEIO_TRY(take_tree());
      if (name == "metric") parts.metric = labels_in(&tree);
      if (name == "schema") parts.fields = fields_in(tree);
      return {};
    }
    if (first == '[' && (name == "values" || name == "value")) {
      stray_.clear();
      return take_numbers(parts.values, depth);
    }
    if (first == '[' && name == "timestamps") return take_numbers(parts.timestamps, depth);
    if (first == '"' && name == "error") {
      const std::string_view why = take_scalar().value_or("");
      if (why.empty()) return {};
      return refuse(fmt::format("this is the answer to a query that failed: {}", quote(why)));
    }
    Parts inner = RATEIO_TRY(walk(depth + 1));
    if (name == "data") parts.values = std::move(inner.values);
    return {};
  }

  Result<Parts> walk(size_t depth) {
    if (depth > wire::kDeepestJson) return refuse("the JSON is nested too deeply");
    Parts parts;
    const bool is_object = take('{');
    if (!is_object && !take('[')) {
      if (depth == 0 || !take_scalar()) return malformed();
      return parts;
    }
    const char end = is_object ? '}' : ']';
    for (bool is_first = true; !take(end); is_first = false) {
      if (!is_first && !take(',')) return malformed();
      std::string name;
      if (is_object) {
        if (peek() != '"') return malformed();
        name = take_scalar().value_or("");
        if (!take(':')) return malformed();
      }
      RATEIO_TRY(walk_member(name, parts, depth));
    }
    RATEIO_TRY(record_parts(parts));
    return parts;
  }

  Result<> record_parts(Parts& parts) {
    const std::span<const double> all = parts.values;
    if (parts.metric && !parts.timestamps.empty()) {
      RATEIO_TRY(record(*parts.metric, parts.timestamps, all, 1));
    } else if (parts.metric && !all.empty()) {
      RATEIO_TRY(record(*parts.metric, all.first(all.size() - 1), all.subspan(1), 2));
    }
    for (size_t field = 1; field < parts.fields.size(); ++field) {
      const size_t rows = all.size() / parts.fields.size();
      RATEIO_TRY(record(parts.fields[field], all.first(rows), all.subspan(field * rows, rows), 1));
    }
    if (parts.metric || !parts.fields.empty()) parts = {};
    return {};
  }

  Result<> record(const Labels& labels, std::span<const double> times,
                  std::span<const double> values, size_t stride) {
    const auto name = labels.find("__name__");
    const Metric* metric = name == labels.end() ? unnamed_ : find_metric(name->second);
    if (name == labels.end() && metric == nullptr) {
      return refuse(
          "a series has no __name__, as after a function; name the file after its metric, such as "
          "DCGM_FI_DEV_GPU_UTIL.json or DCGM_FI_DEV_FB_USED.json");
    }
    if (metric == nullptr) return {};
    if (!stray_.empty()) return refuse(fmt::format("{} is not a number", stray_));
    if (times.size() != values.size() || (stride == 2 && times.size() % 2 == 0)) {
      return refuse("a series has not as many times as values");
    }
    if (values.empty()) return {};
    ++known_;
    const Result<Channel> channel = open_series(recorder_, *metric, labels, values.back());
    if (!channel) return refuse(channel.error().message);
    for (size_t i = 0; i < times.size(); i += stride) {
      recorder_.add(*channel, epoch_seconds(times[i]), values[i]);
    }
    return recorder_.status();
  }

  Recorder& recorder_;
  Input& input_;
  const Metric* unnamed_;
  size_t line_ = 1;
  size_t known_ = 0;
  // The first of the last values that was no number.
  std::string stray_;
};

}  // namespace

Result<size_t> read_saved_queries(Recorder& recorder, Input& input, const Metric* unnamed) {
  return Walker(recorder, input, unnamed).walk_all();
}

}  // namespace rateio::plan::advise::sources
