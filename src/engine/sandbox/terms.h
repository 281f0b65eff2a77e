// What a worker is allowed, and what the kernel holds it to.
#pragma once

#include <string>
#include <vector>

#include "backend/llama/layout.h"
#include "config/config.h"
#include "device/device.h"
#include "engine/permits.h"

namespace rateio::engine::sandbox {

// While a model loads, a worker may exceed its memory by this many times the model's files.
inline constexpr uint64_t kLoadGrowth = 4;

// The first thing that a worker is told.
struct Terms {
  // All of the server's.
  std::vector<device::Device> devices;
  config::GraphCache cache;
  // It may use a card.
  bool cards = false;
  bool mps = false;
  // The most host memory that the process may hold, before memory_for() each language model.
  Bytes memory;
  // The most that one run's inputs may take, and its outputs too.
  Bytes region_size;
  uint32_t threads = 0;
  // The budgets of the devices on which it may load language models. Zero if it has none.
  Bytes language_budget;
  // The server's, all of which libllama may use for a load, and for the layers that a card lacks.
  uint32_t cores = 1;
  bool is_for_one_model = false;
  // For `ps`, and for the log: `the sandbox of tenant "ads"`.
  std::string name;
  std::string title;

  bool has_language() const { return language_budget != Bytes{}; }
};

Terms terms_for(const config::Config& config, const Permits& permits, SandboxId id,
                std::vector<device::Device> devices);

// The host memory that a worker gets beyond its terms while it holds this language model.
Bytes memory_for(const Terms& terms, const backend::llama::Layout& layout);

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
