// A check prints its figures, and throws if it fails.
#pragma once

#include <fmt/format.h>

#include <iostream>
#include <stdexcept>

#include "base/error.h"

namespace rateio::gpu {

void cards_are_found_in_nvml();
void readings_follow_the_load();
void a_neighbours_memory_is_noticed();
void boards_are_described();
void mig_places_are_as_the_scheduler_assumes();
void a_process_is_listed_with_its_memory();
void memory_returns_to_its_baseline();
void a_failed_allocation_is_survived();
void reused_memory_is_wiped();
void priority_overtakes_waiting_blocks();
void a_neighbours_kernels_do_not_starve_ours();

// Thrown by a check that this machine cannot make.
struct Skipped : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void require(bool holds, const char* claim) {
  if (!holds) throw std::runtime_error(fmt::format("it is not so that {}", claim));
}

template <typename T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return *std::move(result);
}

template <typename... Args>
void note(const char* pattern, const Args&... args) {
  std::cout << "  " << fmt::format(pattern, args...) << '\n';
}

inline double in_mebibytes(uint64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace rateio::gpu
