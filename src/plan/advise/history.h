// What was measured on the cards, whichever tool measured it. sources/ makes one.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

namespace rateio::plan::advise {

struct Card {
  // The UUID, or else "NODE/INDEX". No two cards have the same.
  std::string id;
  // Empty where unknown. For a log that names no host, it is the file's name without its ending.
  std::string node;
  std::optional<uint32_t> index;
  // As the driver says it, "NVIDIA H100 80GB HBM3", or empty.
  std::string product;
  // As cluster::find_card_model() names it, "H100-80GB", or empty where it knows no such card.
  std::string model;
  // As measured, or else the model's. Zero where unknown.
  Bytes memory;
  // It was in MIG mode at some time.
  bool is_mig = false;
  // A virtual machine's part of a card, such as "GRID A100-10C". It has no `model`.
  bool is_vgpu = false;
};

// One step of a track. Compute is in thousandths of the card, or of the instance under MIG.
struct Sample {
  static constexpr uint16_t kNoCompute = UINT16_MAX;
  static constexpr uint32_t kNoMemory = UINT32_MAX;

  // The mean and the highest of the step's readings. Both are known or neither is.
  uint16_t compute = kNoCompute;
  uint16_t compute_peak = kNoCompute;
  // The highest of the step's readings.
  uint32_t memory_mib = kNoMemory;

  bool has_compute() const { return compute != kNoCompute; }
  bool has_memory() const { return memory_mib != kNoMemory; }
  bool is_missing() const { return !has_compute() && !has_memory(); }
  friend bool operator==(Sample, Sample) = default;
};

struct Holder {
  std::string space;
  std::string pod;
  // May be empty.
  std::string container;
  // What made the pod: "Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob" or another kind,
  // or "Pod" for one that nothing owns. Both are empty where the metrics do not tell.
  std::string owner_kind;
  std::string owner_name;
  // The container's requests, where kube-state-metrics has them.
  std::optional<uint32_t> cpu_milli;
  std::optional<Bytes> host_memory;
};

struct Allocation {
  enum class Kind : uint8_t {
    kWhole,
    // An instance of `mig_profile`.
    kMig,
    // A part that Rateio assigned, under `isolation`; or with no `isolation`, a part of unknown
    // size of a card on which each pod's own use was measured.
    kPart,
    // The card or instance, together with other pods. Their exporter gives each of them the total,
    // so these samples are all missing, and a track of Use::kSharedTotal has that total. A pod that
    // shared for under half its time is not of this kind, and lacks only those samples.
    kShared,
  };

  Kind kind = Kind::kWhole;
  // "1g.10gb", and the instance's id on its card. Empty where the track is of no instance.
  std::string mig_profile;
  std::string mig_instance;
  // As Rateio's agent labels it, or empty.
  std::string isolation;
  // Zero where unknown.
  Bytes memory;
  // In thousandths of the card. Zero where none is set aside.
  uint32_t compute_milli = 1000;
};

// Whose use a track measures.
enum class Use : uint8_t {
  // Its holder's.
  kPod,
  // The card's or instance's while no pod held it, by a source that names pods: idle, or foreign.
  kUnheld,
  // The card's or instance's, by a source that names no pod at all, as nvidia-smi does not. The
  // card then stands for the workload.
  kCard,
  // That of all the pods which shared the card or instance. See Allocation::Kind::kShared.
  kSharedTotal,
};

// One holder's use of one card or MIG instance. A pod with four cards has four tracks.
struct Track {
  // In History::cards.
  uint32_t card = 0;
  Use use = Use::kPod;
  // Present only with Use::kPod.
  std::optional<Holder> holder;
  Allocation allocation;
  // samples[i] is of step `first + i`. They span the time from when the holder was first seen on
  // the card to when it was last, so there is at least one. Any may be missing.
  uint32_t first = 0;
  std::vector<Sample> samples;

  uint32_t end() const { return first + static_cast<uint32_t>(samples.size()); }
};

struct History {
  // Step i starts at `start + i * step`, in UTC. A log's times have no zone, and are taken as UTC.
  std::chrono::sys_seconds start;
  std::chrono::seconds step{60};
  // At least 1, which is what a single scrape gives.
  uint32_t steps = 0;
  // False where the input has no dates, so that `start` means nothing.
  bool is_dated = true;
  // By node, index and id. There is at least one.
  std::vector<Card> cards;
  // By card, then by `first`.
  std::vector<Track> tracks;
  // What was read, for a report: "dcgm-exporter", "rateio agent", "nvidia-smi".
  std::vector<std::string> sources;
  // Whole sentences without the last stop. None is about the history being short.
  std::vector<std::string> warnings;
};

}  // namespace rateio::plan::advise
