#include "api/openai/field.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace rateio::api::openai {

using wire::Json;

Field Field::operator[](std::string_view member) const {
  constexpr size_t kLongestName = 100;
  const std::string shown = printable(member.substr(0, kLongestName));
  return Field(json_ != nullptr ? json_->find(member) : nullptr,
               name_.empty() ? shown : name_ + "." + shown);
}

Field Field::item(size_t index) const {
  return Field(&(*as<Json::Array>())[index], fmt::format("{}[{}]", name_, index));
}

Checked<bool> Field::boolean(bool otherwise) const {
  if (!*this) return otherwise;
  if (const auto* value = as<bool>()) return *value;
  return refuse_type("a boolean");
}

Checked<std::string_view> Field::text(std::optional<std::string_view> otherwise) const {
  if (!*this && otherwise) return *otherwise;
  if (const auto* value = as<std::string>()) return *value;
  return refuse_type("a string");
}

Checked<std::string_view> Field::word(std::initializer_list<std::string_view> words,
                                      std::optional<std::string_view> otherwise) const {
  if (!*this && otherwise) return *otherwise;
  const std::string_view given = RATEIO_TRY(text());
  if (const auto* found = std::ranges::find(words, given); found != words.end()) return *found;
  std::string listed;
  for (const std::string_view& one : words) {
    if (!listed.empty()) listed += &one + 1 == words.end() ? " or " : ", ";
    listed += quote(one);
  }
  return refuse(fmt::format("must be {}; {} is not supported", listed, quote(given)),
                "unsupported_value");
}

Checked<float> Field::number(double least, double most, std::optional<float> otherwise) const {
  if (!*this && otherwise) return *otherwise;
  const auto* whole = as<int64_t>();
  const auto* real = as<double>();
  if (whole == nullptr && real == nullptr) return refuse_type("a number");
  const double value = real != nullptr ? *real : static_cast<double>(*whole);
  if (value >= least && value <= most) return static_cast<float>(value);
  return refuse(fmt::format("must be from {} to {}, not {}", least, most, value));
}

Checked<int64_t> Field::integer(int64_t least, int64_t most,
                                std::optional<int64_t> otherwise) const {
  if (!*this && otherwise) return *otherwise;
  std::optional<int64_t> value;
  if (const auto* whole = as<int64_t>()) {
    value = *whole;
  } else if (const auto* real = as<double>()) {
    if (std::trunc(*real) == *real && std::abs(*real) < 0x1p63) value = static_cast<int64_t>(*real);
  } else {
    return refuse_type("a whole number");
  }
  if (value && *value >= least && *value <= most) return *value;
  return refuse(
      fmt::format("must be a whole number from {} to {}, not {}", least, most, to_string(*json_)));
}

Checked<size_t> Field::items(size_t least, size_t most) const {
  if (!*this && least == 0) return 0;
  const auto* array = as<Json::Array>();
  if (array == nullptr) return refuse_type("an array");
  if (array->size() >= least && array->size() <= most) return array->size();
  return refuse(fmt::format("must have from {} to {} items, not {}", least, most, array->size()));
}

Checked<> Field::object() const {
  if (as<Json::Object>() == nullptr) return refuse_type("an object");
  return {};
}

Checked<> Field::object_of(std::initializer_list<std::string_view> members) const {
  RATEIO_TRY(object());
  for (const auto& [name, value] : *as<Json::Object>()) {
    if (!value.is_null() && !std::ranges::contains(members, name))
      return refuse_member(name, members);
  }
  return {};
}

std::unexpected<Refusal> Field::refuse(std::string_view complaint, std::string_view code) const {
  const std::string subject = name_.empty() ? "the body" : quote(name_);
  return std::unexpected(
      Refusal{{Code::kInvalid, fmt::format("{} {}", subject, complaint)}, name_, code});
}

std::unexpected<Refusal> Field::refuse_type(std::string_view wanted) const {
  if (!*this) {
    return refuse(fmt::format("is missing; it must be {}", wanted), "missing_required_parameter");
  }
  return refuse(fmt::format("must be {}, not {}", wanted, type_name(*json_)), "invalid_type");
}

std::unexpected<Refusal> Field::refuse_member(std::string_view member,
                                              std::span<const std::string_view> known) const {
  const auto meant = nearest(member, known);
  return (*this)[member].refuse(
      "is not a parameter of this route" + (meant ? "; did you mean " + quote(*meant) + "?" : ""),
      "unknown_parameter");
}

}  // namespace rateio::api::openai
