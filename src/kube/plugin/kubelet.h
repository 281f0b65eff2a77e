// Calls to the kubelet. Each blocks, for at most 5 s.
#pragma once

#include "kube/plugin/plugin.h"

namespace rateio::kube {

// The kubelet empties this folder of sockets whenever it starts.
std::filesystem::path plugin_folder(const std::filesystem::path& kubelet);
std::filesystem::path registration_socket(const std::filesystem::path& kubelet);
std::filesystem::path plugin_socket(const std::filesystem::path& kubelet);

// The kubelet calls plugin_socket() before it answers.
Result<> register_plugin(const std::filesystem::path& kubelet);

// The healthy devices of every plugin that is registered, with no holder.
Result<std::vector<Holding>> list_allocatable(const std::filesystem::path& kubelet);

}  // namespace rateio::kube
