#include "plan/topology_text.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/text.h"
#include "cluster/request.h"
#include "config/names.h"

namespace rateio::plan {
namespace {

using cluster::Link;

constexpr int64_t kMostNvLinks = 128;

std::optional<Link> parse_link(std::string_view word) {
  constexpr auto kPaths = std::to_array<std::string_view>({"sys", "node", "phb", "pxb", "pix"});
  if (const auto* path = std::ranges::find(kPaths, word); path != kPaths.end()) {
    return static_cast<Link>(path - kPaths.begin());
  }
  // Older drivers call the path between sockets SOC.
  if (word == "x" || word == "soc") return Link::kFar;
  const int64_t links =
      word.starts_with("nv") ? config::parse_digits(word.substr(2)).value_or(0) : 0;
  if (links < 1 || links > kMostNvLinks) return std::nullopt;
  return static_cast<Link>(std::to_underlying(Link::kNvLink) + links - 1);
}

std::vector<std::string> words_of(std::string line) {
  std::ranges::replace_if(line, [](char c) { return std::string_view("\t,;|").contains(c); }, ' ');
  std::vector<std::string> words;
  for (const auto word : std::views::split(line, ' ')) {
    if (!word.empty()) words.emplace_back(word.begin(), word.end());
  }
  return words;
}

}  // namespace

Result<cluster::Topology> parse_topology(std::string_view text) {
  std::vector<std::vector<std::string>> rows;
  for (const auto line : std::views::split(text, '\n')) {
    std::vector<std::string> words = words_of(lower(std::string_view(line)));
    // The header starts with GPU0 too, but only a card's row has the X of the card itself.
    if (!std::ranges::contains(words, "x") ||
        words.front() != "gpu" + std::to_string(rows.size())) {
      continue;
    }
    if (rows.size() == cluster::kMostCardsOnNode) {
      return fail(Code::kInvalid, "has more than the limit of {} cards", rows.size());
    }
    rows.push_back(std::move(words));
  }
  if (rows.empty()) return fail(Code::kInvalid, "is not what `nvidia-smi topo -m` prints");
  cluster::Topology topology(rows.size());
  for (size_t from = 0; from < rows.size(); ++from) {
    rows[from].resize(rows.size() + 1);
    for (size_t to = 0; to < rows.size(); ++to) {
      const std::string& word = rows[from][to + 1];
      const std::optional<Link> link = parse_link(word);
      if (!link || (word == "x") != (from == to)) {
        return fail(Code::kInvalid, "has {} for the link from GPU{} to GPU{}", quote(word), from,
                    to);
      }
      topology[from].push_back(*link);
    }
  }
  return topology;
}

}  // namespace rateio::plan
