// What `rateio fit` found, and how it is printed.
#pragma once

#include <string>
#include <vector>

#include "backend/llama/placement.h"
#include "cluster/cards.h"
#include "device/device.h"

namespace rateio::cli {

struct FitReport {
  struct Instance {
    std::string_view card;
    // The smallest that holds all layers and a whole context.
    std::optional<cluster::MigProfile> profile;
  };

  std::string model;
  backend::llama::Outline outline;
  // These two are in the order of the layout's parts.
  std::vector<device::Device> devices;
  std::vector<backend::llama::Site> sites;
  backend::llama::Layout layout;
  bool fits = false;
  // Sequences that fill their context: in this layout, and with the cache that its room allows.
  uint32_t at_once = 0;
  uint32_t most_at_once = 0;
  std::vector<Instance> instances;
};

std::string to_text(const FitReport& report);
std::string to_json(const FitReport& report);

}  // namespace rateio::cli
