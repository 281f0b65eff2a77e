#include "language/control_text.h"

#include <algorithm>

namespace rateio::language {
namespace {

// U+FDD0 says that no control token starts here. Followed by U+FDD1, it is a client's own U+FDD0.
constexpr std::string_view kMark = "\xEF\xB7\x90";
constexpr std::string_view kLiteral = "\xEF\xB7\x91";
constexpr std::string_view kSpace = " \t\n\v\f\r";

}  // namespace

ControlText::ControlText(std::vector<Control> controls) : controls_(std::move(controls)) {
  std::erase_if(controls_, [](const Control& control) { return control.text.empty(); });
  std::ranges::sort(controls_, {}, &Control::text);
  for (const Control& control : controls_) {
    is_first_byte_[static_cast<unsigned char>(control.text.front())] = true;
  }
}

const ControlText::Control* ControlText::control_at(std::string_view text) const {
  if (text.empty() || !is_first_byte_[static_cast<unsigned char>(text.front())]) return nullptr;
  while (!text.empty()) {
    const auto after = std::ranges::upper_bound(controls_, text, std::less(), &Control::text);
    if (after == controls_.begin()) break;
    const Control& nearest = *std::prev(after);
    if (text.starts_with(nearest.text)) return &nearest;
    // Any that it starts with is also a prefix of this one.
    text = {text.begin(), std::ranges::mismatch(text, nearest.text).in1};
  }
  return nullptr;
}

bool ControlText::begins_a_control(std::string_view text) const {
  if (text.empty() || !is_first_byte_[static_cast<unsigned char>(text.front())]) return false;
  const auto next = std::ranges::lower_bound(controls_, text, std::less(), &Control::text);
  return next != controls_.end() && next->text.starts_with(text);
}

std::string ControlText::marked(std::string_view text, bool thorough) const {
  // A template may trim one string and join it to the next, which could complete a token.
  const std::string_view trimmed = text.substr(0, text.find_last_not_of(kSpace) + 1);
  std::string result;
  result.reserve(text.size());
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = text.substr(at);
    if (rest.starts_with(kMark)) {
      (result += kMark) += kLiteral;
      at += kMark.size() - 1;
      continue;
    }
    const bool starts_character = (rest.front() & 0xC0) != 0x80;
    if (starts_character &&
        ((thorough && begins_a_control(rest.substr(0, 1))) || control_at(rest) != nullptr ||
         (at < trimmed.size() && begins_a_control(trimmed.substr(at))))) {
      result += kMark;
    }
    result += rest.front();
  }
  return result;
}

void ControlText::mark(wire::Json& json, bool thorough) const {
  if (auto* text = json.as<std::string>()) {
    *text = marked(*text, thorough);
  } else if (auto* items = json.as<wire::Json::Array>()) {
    for (wire::Json& item : *items) mark(item, thorough);
  } else if (auto* members = json.as<wire::Json::Object>()) {
    for (auto& [name, value] : *members) {
      name = marked(name, thorough);
      mark(value, thorough);
    }
  }
}

std::vector<ControlText::Part> ControlText::split(std::string_view prompt) const {
  std::vector<Part> parts(1);
  for (bool is_marked = false; !prompt.empty();) {
    std::string& text = parts.back().text;
    if (prompt.starts_with(kMark)) {
      prompt.remove_prefix(kMark.size());
      is_marked = !prompt.starts_with(kLiteral);
      if (is_marked) continue;
      prompt.remove_prefix(kLiteral.size());
      text += kMark;
    } else if (const Control* control = is_marked ? nullptr : control_at(prompt)) {
      prompt.remove_prefix(control->text.size());
      if (control->strips_left) text.resize(text.find_last_not_of(kSpace) + 1);
      if (control->strips_right) {
        prompt.remove_prefix(std::min(prompt.size(), prompt.find_first_not_of(kSpace)));
      }
      parts.back().control = control->token;
      parts.emplace_back();
    } else {
      text += prompt.front();
      prompt.remove_prefix(1);
      is_marked = false;
    }
  }
  return parts;
}

}  // namespace rateio::language
