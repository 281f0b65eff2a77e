// Decides how much context and cache a model gets, and where its layers go. docs/fit.md has the
// rules.
#pragma once

#include <span>

#include "backend/llama/layout.h"
#include "backend/llama/outline.h"

namespace rateio::backend::llama {

struct Site {
  DeviceId device{};
  bool is_card = false;
  // The most that the model may take.
  Bytes room;
};

// `sites` is one device, or several cards in layer order. A model that cannot fit gets its least
// layout. An error says which of its settings no memory could satisfy.
Result<Layout> lay_out(const Outline& outline, const config::Language& settings,
                       std::optional<uint32_t> sequences, std::span<const Site> sites);

bool fits(const Layout& layout, std::span<const Site> sites);

}  // namespace rateio::backend::llama
