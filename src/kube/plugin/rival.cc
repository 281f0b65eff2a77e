#include "kube/plugin/rival.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "kube/objects/names.h"
#include "kube/plugin/kubelet.h"
#include "net/local_socket.h"

namespace rateio::kube {
namespace {

std::optional<std::string> find_rival_socket(const std::filesystem::path& folder) {
  // Sorted, so that the same one is named each time.
  std::set<std::filesystem::path> sockets;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    if (names_nvidia_cards(entry->path().filename().native())) sockets.insert(entry->path());
  }
  const auto live = std::ranges::find_if(sockets, net::is_listening);
  if (live == sockets.end()) return std::nullopt;
  return fmt::format("another GPU plugin listens on {}", printable(live->native()));
}

}  // namespace

bool names_nvidia_cards(std::string_view name) {
  const std::string text = lower(name);
  const auto has = [&](std::string_view word) { return text.contains(word); };
  // NVIDIA's network cards are under nvidia.com too.
  if (has("nvidia")) return has("gpu") || has("mig") || text == "nvidia.sock";
  return has("volcano") || has("gpushare") || has("aliyun.com/gpu") || has("vcuda");
}

bool is_rival(const Holding& offer) {
  const auto is_uuid = [](std::string_view id) {
    return id.starts_with("GPU-") || id.starts_with("MIG-");
  };
  return offer.resource != kCardsLimit && !offer.devices.empty() &&
         (names_nvidia_cards(offer.resource) || std::ranges::any_of(offer.devices, is_uuid));
}

std::optional<std::string> find_rival(const std::filesystem::path& kubelet) {
  // A socket shows a plugin that has yet to register, and a DRA driver.
  if (auto found = find_rival_socket(plugin_folder(kubelet))) return found;
  if (auto found = find_rival_socket(kubelet / "plugins_registry")) return found;
  for (const Holding& offer : list_allocatable(kubelet).value_or(std::vector<Holding>())) {
    if (is_rival(offer)) {
      return fmt::format("another GPU plugin has registered {} with the kubelet",
                         printable(offer.resource));
    }
  }
  return std::nullopt;
}

}  // namespace rateio::kube
