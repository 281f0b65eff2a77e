// The part of hub.h that reads and writes names.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "config/hub.h"

namespace rateio::config {
namespace {

constexpr std::string_view kScheme = "hf://";
constexpr size_t kLongestHubName = 1024;
constexpr size_t kLongestPart = 255;

std::vector<std::string_view> parts_of(std::string_view path) {
  std::vector<std::string_view> parts;
  for (const auto part : std::views::split(path, '/')) parts.emplace_back(part);
  return parts;
}

// Safe as one level of a path, both in a URL and in the cache.
bool is_plain(std::string_view part) {
  return !part.empty() && part.size() <= kLongestPart && part != "." && part != ".." &&
         !part.contains('\\') && printable(part) == part;
}

bool is_hub_id(std::string_view part) {
  return is_plain(part) && !part.starts_with('.') &&
         lower(part).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") ==
             std::string::npos;
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

}  // namespace

Result<HubFile> parse_hub_file(std::string_view name) {
  const auto refuse = [&](std::string_view why) {
    return fail(Code::kInvalid,
                "{} {}; write hf://OWNER/REPO/FILE or hf://OWNER/REPO@REVISION/FILE", quote(name),
                why);
  };
  if (!equal_ignoring_case(name.substr(0, kScheme.size()), kScheme)) {
    return refuse("does not start with hf://");
  }
  if (name.size() > kLongestHubName) {
    return refuse(fmt::format("is longer than the limit of {} bytes", kLongestHubName));
  }
  const std::vector<std::string_view> parts = parts_of(name.substr(kScheme.size()));
  if (parts.size() < 3 || parts.back().empty()) return refuse("names no file");

  const size_t at = parts[1].find('@');
  const std::string_view repository = parts[1].substr(0, at);
  if (!is_hub_id(parts[0]) || !is_hub_id(repository)) {
    return refuse("needs an owner and a repository made of letters, digits and - _ .");
  }
  HubFile file{.repository = fmt::format("{}/{}", parts[0], repository)};
  std::span<const std::string_view> path = std::span(parts).subspan(2);
  if (at != std::string_view::npos) {
    file.revision =
        replaced(replaced(std::string(parts[1].substr(at + 1)), "%2F", "/"), "%2f", "/");
    // The hub's own refs hold slashes, and are written without escapes.
    if (file.revision == "refs" && path.size() > 2 && (path[0] == "pr" || path[0] == "convert")) {
      file.revision = fmt::format("refs/{}/{}", path[0], path[1]);
      path = path.subspan(2);
    }
  }
  if (file.revision.empty() || !std::ranges::all_of(parts_of(file.revision), is_plain)) {
    return refuse("has no valid revision after its @");
  }
  if (!std::ranges::all_of(path, is_plain)) {
    return refuse(R"(has a path with an empty part, ".", "..", or a character not allowed)");
  }
  file.file = fmt::format("{}", fmt::join(path, "/"));
  return file;
}

std::string to_string(const Source& source) {
  const auto* file = std::get_if<HubFile>(&source);
  if (!file) return printable(std::get<std::filesystem::path>(source).string());
  const std::string revision =
      file->revision == "main" ? "" : "@" + replaced(file->revision, "/", "%2F");
  return fmt::format("{}{}{}{}{}", kScheme, file->repository, revision,
                     file->file.empty() ? "" : "/", file->file);
}

Result<HubFile> sibling_of(const HubFile& file, std::string_view relative) {
  std::vector<std::string_view> parts = parts_of(relative);
  std::erase(parts, ".");
  if (parts.empty() || relative.size() > kLongestHubName || !std::ranges::all_of(parts, is_plain)) {
    return fail(Code::kInvalid, "{} refers to {}, which is not a file inside its folder",
                to_string(file), quote(relative));
  }
  HubFile sibling = file;
  sibling.file =
      fmt::format("{}{}", file.file.substr(0, file.file.rfind('/') + 1), fmt::join(parts, "/"));
  return sibling;
}

}  // namespace rateio::config
