// What has been measured of a model on one kind of device. docs/profile.md has the file's format.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "plan/serving/curve.h"

namespace rateio::plan::serving {

// In place of a number of MIG compute slices.
inline constexpr uint32_t kWholeDevice = 0;
inline constexpr uint32_t kMostSlices = 8;
inline constexpr uint32_t kMostBatch = 65'536;
inline constexpr uint32_t kMostProcesses = 64;

struct Measurement {
  uint32_t slices = kWholeDevice;
  uint32_t batch = 1;
  // So many copies ran side by side, under MPS.
  uint32_t processes = 1;
  // Requests a second, for each process and on one lane. Above zero.
  double throughput = 0;
  // Of a batch, as the file states it, which may be rounded to 1 ms. Prefer run_time().
  Duration latency{};
  // The standard deviation of a run's time, over its mean. Zero where it is not known.
  double spread = 0;
  // What a process holds during a run, its weights included.
  std::optional<Bytes> memory;

  // The mean, by the throughput.
  Duration run_time() const { return scaled(std::chrono::seconds(1), batch / throughput); }
};

// The CPU time that the server spends outside the model. Zero where it is not known.
struct Overhead {
  Duration request{};
  Duration run{};
};

// All that a simulation needs to know of how long a model takes.
struct Timing {
  Curve curve;
  double spread = 0;
  Overhead overhead;
};

struct Profile {
  // As the file states it, or else the file's name with no extension.
  std::string model;
  // The file or hf:// name that was measured. Empty where it is not known, as is `device`.
  std::string source;
  // Such as "NVIDIA A100-SXM4-80GB", or a processor's name.
  std::string device;
  bool is_card = true;
  // The runs that the device does at once, each as fast as measured: its cores, or 1 for a card.
  uint32_t lanes = 1;
  // Of the whole device.
  std::optional<Bytes> device_memory;
  std::optional<Bytes> weights;
  Overhead overhead;
  // The shapes of one request, for people to read.
  std::string inputs;
  // At least one, in order of slices, processes and batch, and no two alike in all three.
  std::vector<Measurement> rows;

  // The sizes that have rows, in order. kWholeDevice is among them if it has.
  std::vector<uint32_t> sizes() const;
  // Of one process among `processes`. None where there is no such row.
  std::optional<Timing> timing(uint32_t slices, uint32_t processes = 1) const;
  // Which rows stand for the whole device: its own, or else those of its largest MIG instance.
  uint32_t largest_size() const;
};

struct Profiles {
  // In order of name, and no name twice.
  std::vector<Profile> models;
  std::vector<std::string> warnings;

  // By its exact name, or else whatever the letter case. Null where there is none.
  const Profile* find(std::string_view model) const;
};

// A file, or every .csv and .tsv file of a folder, in Rateio's format or ParvaGPU's. Files for the
// same model add up. A row of zeros was not measured, and is left out.
Result<Profiles> read_profiles(const std::filesystem::path& path);

}  // namespace rateio::plan::serving
