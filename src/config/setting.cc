#include "config/setting.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/number.h"
#include "base/text.h"
#include "config/names.h"

namespace rateio::config {
namespace {

using Kind = YamlNode::Kind;

std::string_view describe(Kind kind) {
  if (kind == Kind::kList) return "a list";
  return kind == Kind::kMap ? "a section" : "a single value";
}

const std::string_view* find_word(Words words, std::string_view word) {
  const auto* found = std::ranges::find_if(
      words, [&](std::string_view known) { return equal_ignoring_case(known, word); });
  return found == words.end() ? nullptr : found;
}

std::optional<double> parse_number(std::string_view written) {
  std::string digits(written.substr(written.starts_with('+') ? 1 : 0));
  std::erase(digits, '_');
  return parse_finite<double>(digits);
}

}  // namespace

std::string Setting::where() const {
  if (!document_->has_lines) return document_->name + (path_.empty() ? "" : " ") + path_;
  return fmt::format("{}:{}{}{}", document_->name, line_, path_.empty() ? "" : ": ", path_);
}

std::unexpected<Error> Setting::refuse(std::string_view why) const {
  return fail(Code::kInvalid, "{}: {}", where(), why);
}

void Setting::warn(std::string_view why) const {
  if (!document_->warned_of.insert(fmt::format("{}: {}", key_, why)).second) return;
  document_->warnings.push_back(fmt::format("{}: {}", where(), why));
}

Setting Setting::child(const YamlNode::Child& child, std::string_view key) const {
  Setting made = *this;
  made.node_ = child.value.get();
  made.line_ = child.line;
  if (!key.empty()) {
    made.key_ = key;
    made.path_ += (path_.empty() ? "" : ".") + printable(key.substr(0, kLongestName));
  }
  return made;
}

Result<std::string> Setting::text() const {
  if (node_->kind == Kind::kList || node_->kind == Kind::kMap) {
    return refuse(fmt::format("must be a single value, not {}", describe(node_->kind)));
  }
  if (trim(node_->text).empty()) return refuse("has no value");
  return std::string(trim(node_->text));
}

Result<bool> Setting::boolean() const {
  const std::string word = RATEIO_TRY(text());
  if (find_word({"true", "yes", "on", "1"}, word)) return true;
  if (find_word({"false", "no", "off", "0"}, word)) return false;
  return refuse("must be true or false");
}

Result<uint32_t> Setting::integer(uint32_t least, uint32_t most) const {
  const std::string written = RATEIO_TRY(text());
  // "1.000" is a thousand to some and one to others.
  const bool grouped = written.size() > 4 && written[written.size() - 4] == '.';
  const std::optional<double> number = parse_number(written);
  if (!number || grouped || *number != std::floor(*number) || *number < least || *number > most) {
    return refuse(
        fmt::format("must be a whole number from {} to {}, not {}", least, most, quote(written)));
  }
  return static_cast<uint32_t>(*number);
}

Result<double> Setting::number(double least, double most) const {
  const std::string written = RATEIO_TRY(text());
  const std::optional<double> value = parse_number(written);
  if (value && *value >= least && *value <= most) return *value;
  return refuse(fmt::format("must be a number from {} to {}, not {}", least, most, quote(written)));
}

Result<double> Setting::percent(double least, double most) const {
  const std::string written = RATEIO_TRY(text());
  // Without its sign, 0.5 is a half to some and half a percent to others.
  if (written.ends_with('%')) {
    const auto value = parse_number(trim(std::string_view(written).substr(0, written.size() - 1)));
    if (value && *value >= 100 * least && *value <= 100 * most) return *value / 100;
  }
  return refuse(
      fmt::format("must be a percentage from {:.10g}% to {:.10g}%, with its % sign, not {}",
                  100 * least, 100 * most, quote(written)));
}

Result<> Setting::check_number() const {
  const std::string written = RATEIO_TRY(text());
  if (parse_number(written).value_or(-1) >= 0) return {};
  return refuse(fmt::format("must be a number of 0 or more, such as 50, not {}", quote(written)));
}

Result<Duration> Setting::duration() const {
  const std::string written = RATEIO_TRY(text());
  const Duration value = RATEIO_TRY(locate(parse_duration(written)));
  if (value == Duration::zero())
    return refuse("must be above zero; leave the key out for its default");
  return value;
}

Result<Bytes> Setting::size() const {
  const std::string written = RATEIO_TRY(text());
  return locate(parse_bytes(written));
}

Result<Bytes> Setting::size_limit(Bytes bound) const {
  // Catches "64" written for 64MiB.
  constexpr Bytes kLeast{256};
  const Bytes limit = RATEIO_TRY(size());
  if (limit >= kLeast && limit < bound) return limit;
  return refuse(fmt::format("must be at least {} and less than {}, not {}", to_string(kLeast),
                            to_string(bound), to_string(limit)));
}

Result<std::filesystem::path> Setting::path() const {
  const std::string written = RATEIO_TRY(text());
  return locate(resolve_path(written, folder()));
}

Result<std::string_view> Setting::choice(Words choices) const {
  const std::string word = RATEIO_TRY(text());
  if (const std::string_view* found = find_word(choices, word)) return *found;
  return refuse(fmt::format("{} is not one of {}{}", quote(word), fmt::join(choices, ", "),
                            suggestion(word, choices)));
}

std::vector<Setting> Setting::items() const {
  if (empty()) return {};
  if (node_->kind != Kind::kList) return {*this};
  std::vector<Setting> settings;
  settings.reserve(node_->children.size());
  for (const YamlNode::Child& item : node_->children) settings.push_back(child(item, ""));
  return settings;
}

// A word with no value may be a tenant's key that strayed, so it is shown only if it is plainly a
// misspelling.
std::unexpected<Error> Setting::refuse_key(const YamlNode::Child& child, Words keys) const {
  const std::string_view word = child.key;
  const std::string_view start = word.substr(0, word.find_first_of(":= "));
  if (const std::string_view* known = find_word(keys, start);
      known && child.value->kind == Kind::kNull) {
    return this->child(child, *known).refuse("a key must be followed by a colon and a space");
  }
  if (child.value->kind == Kind::kNull && word.size() <= 8 &&
      word.find_first_not_of("0123456789.% ") == std::string_view::npos) {
    return this->child(child, "").refuse("a comma has cut a number in two; write 2.50 or 1000");
  }
  const std::optional<std::string_view> meant = nearest(word, keys);
  const bool show = child.value->kind != Kind::kNull || (meant && word.size() <= meant->size() + 2);
  const std::string hint =
      meant ? suggestion(word, keys) : fmt::format("; the keys here are {}", fmt::join(keys, ", "));
  return this->child(child, show ? word : "").refuse("unknown key" + hint);
}

Result<Section> Setting::section(Words keys) const {
  if (node_->kind != Kind::kMap && !empty()) {
    return refuse(fmt::format("must be a section of \"key: value\" lines ({}), not {}",
                              fmt::join(keys, ", "), describe(node_->kind)));
  }
  Section section;
  for (const YamlNode::Child& entry : node_->children) {
    // As in Compose files, these are places to define anchors.
    if (path_.empty() && lower(entry.key).starts_with("x-")) continue;
    const std::string_view* known = find_word(keys, trim(entry.key));
    if (!known) return refuse_key(entry, keys);
    const Setting setting = child(entry, *known);
    const auto [first, added] = section.settings_.emplace(*known, setting);
    if (!added) {
      return setting.refuse(
          fmt::format("duplicate key; the first is on line {}", first->second.line_));
    }
  }
  return section;
}

Result<std::vector<Setting>> Setting::named() const {
  if (node_->kind != Kind::kMap && !empty()) {
    return refuse(fmt::format("must be a section of \"NAME: {{settings}}\" lines, not {}",
                              describe(node_->kind)));
  }
  for (const YamlNode::Child& entry : node_->children) {
    if (const Result<> valid = check_name(entry.key); !valid) {
      // What follows a colon is a value that lacks its space.
      return child(entry, entry.key.substr(0, entry.key.find(':')))
          .refuse("not a valid name: " + valid.error().message);
    }
  }
  return entries();
}

std::vector<Setting> Setting::entries() const {
  std::vector<Setting> settings;
  settings.reserve(node_->children.size());
  for (const YamlNode::Child& entry : node_->children) settings.push_back(child(entry, entry.key));
  return settings;
}

}  // namespace rateio::config
