#include "config/names.h"

#include <algorithm>
#include <cstdlib>

#include "base/number.h"
#include "base/text.h"

namespace rateio::config {

Result<> check_name(std::string_view name) {
  constexpr std::string_view kMarks = "_-.+=@,() ";
  const auto allowed = [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           static_cast<unsigned char>(c) >= 0x80 || kMarks.contains(c);
  };
  if (!name.empty() && name.size() <= kLongestName && std::ranges::all_of(name, allowed) &&
      is_utf8(name) && !name.starts_with('.') && trim(name) == name) {
    return {};
  }
  return fail(Code::kInvalid,
              "a name has 1 to {} bytes of letters, digits, inner spaces and _ - . + = @ , ( ) "
              "and does not start with a dot",
              kLongestName);
}

std::string suggestion(std::string_view word, std::span<const std::string_view> candidates) {
  const std::optional<std::string_view> meant = nearest(word, candidates);
  return meant ? "; did you mean " + quote(*meant) + "?" : "";
}

std::optional<int64_t> parse_digits(std::string_view text) {
  return text.starts_with('-') ? std::nullopt : parse_as<int64_t>(text);
}

Result<std::filesystem::path> resolve_path(std::string_view text,
                                           const std::filesystem::path& folder) {
  constexpr size_t kLongestPath = 4095;
  if (text.empty() || text.size() > kLongestPath || text.contains('\0') || text.contains('\n')) {
    return fail(Code::kInvalid, "a path is one line of 1 to {} bytes", kLongestPath);
  }
  std::string written(text);
  if (text == "~" || text.starts_with("~/")) {
    const std::string home = environment_variable("HOME");
    if (home.empty()) return fail(Code::kInvalid, "the path starts with ~ but HOME is not set");
    written.replace(0, 1, home);
  }
  // ".." stays, since dropping it would change a path that goes through a symbolic link.
  std::filesystem::path path;
  for (const std::filesystem::path& part : folder / written) {
    if (!part.empty() && part != ".") path /= part;
  }
  return path;
}

std::string environment_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return std::string(trim(value ? value : ""));
}

}  // namespace rateio::config
