// The models to serve, with their rates and SLOs. docs/plan.md has the file's format.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "load/arrivals.h"

namespace rateio::plan::sharing {

inline constexpr size_t kMostWorkloads = 100;
inline constexpr double kLowestRate = 1e-4;
// Of a longer trace, the busiest stretch of so many requests is kept.
inline constexpr size_t kLongestTrace = 30'000;

struct Workload {
  std::string model;
  // The name of its profile.
  std::string profile;
  // Requests a second, above zero.
  double rate = 0;
  Duration slo{};
  // In place of the assumed ones. A trace is stretched to `rate`.
  std::optional<double> burstiness;
  std::shared_ptr<const load::Trace> trace;
  std::optional<Bytes> memory;
  // The model's file or hf:// name. It may be empty.
  std::string path;
};

struct WorkloadFile {
  std::filesystem::path path;
  // For the rows that name no trace of their own.
  std::optional<std::filesystem::path> trace;
  // The traces' column of times, if it has no usual name.
  std::string time_column;
};

// From 1 to kMostWorkloads, and no model twice.
Result<std::vector<Workload>> read_workloads(const WorkloadFile& file,
                                             std::vector<std::string>& warnings);

}  // namespace rateio::plan::sharing
