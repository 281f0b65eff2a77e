// What a tenant's worker is allowed, and what the kernel holds it to.
#pragma once

#include <string>
#include <vector>

#include "config/config.h"
#include "device/device.h"

namespace rateio::engine::sandbox {

// While a model loads, a worker may exceed its memory by this many times the model's files.
inline constexpr uint64_t kLoadGrowth = 4;

// The first thing that a worker is told.
struct Terms {
  // All of the server's.
  std::vector<device::Device> devices;
  config::GraphCache cache;
  // The tenant may use a card.
  bool cards = false;
  bool mps = false;
  // The most host memory that the process may hold.
  Bytes memory;
  // The most that one run's inputs may take, and its outputs too.
  Bytes region_size;
  uint32_t threads = 0;
};

Terms terms_for(const config::Config& config, TenantId tenant, std::vector<device::Device> devices);

// A worker's answer, given before it has seen any model.
struct Confinement {
  // The version of the kernel's Landlock, or 0.
  uint32_t landlock = 0;
  bool seccomp = false;
  // The server can open files on its behalf.
  bool broker = false;
};

// What the kernel could not give, and what follows from each. Empty where confinement is full.
std::vector<std::string> gaps_in(const Confinement& confinement);

}  // namespace rateio::engine::sandbox
