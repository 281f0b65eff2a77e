// The files through which a slot's container gets its cards. Allocate's answer names them before
// the container is known, and the runtime reads them only after PreStartContainer.
#pragma once

#include <array>
#include <map>
#include <mutex>

#include "kube/plugin/slot.h"

namespace rateio::kube {

inline constexpr std::string_view kPipesInContainer = "/run/rateio/mps";

struct SlotMount {
  std::string inside;
  std::filesystem::path outside;
  bool is_read_only = false;
};

// From any thread. Its lock is held while it writes, which is what orders a slot's changes.
class SlotFiles {
 public:
  // Says whose turn it is to fill a slot.
  struct Ticket {
    Slot slot = 0;
    uint64_t turn = 0;
  };

  // Takes over what an earlier agent has left.
  static Result<std::unique_ptr<SlotFiles>> open(const PluginOptions& options);
  // Bars every slot: a kubelet that restarts with no plugin starts containers without asking.
  ~SlotFiles();

  std::array<SlotMount, 3> mounts(Slot slot) const;

  // No container can start with the slot until it is filled.
  Result<> bar(Slot slot);
  // Voids the slot's earlier tickets, as bar() does.
  Ticket take_ticket(Slot slot);
  // With no CDI there is no `spec`. If it fails on a file, the slot is left barred.
  Result<> fill(Ticket ticket, const Delivery& delivery, std::string_view spec);

  // Removes the files of slots that were neither held nor used in this sweep or the last.
  void sweep(const Slots& held);

 private:
  struct Use {
    uint64_t turn = 0;
    bool was_free = false;
  };

  SlotFiles(std::filesystem::path root, std::filesystem::path cdi)
      : root_(std::move(root)), cdi_(std::move(cdi)) {}

  Result<> write_bar(Slot slot) const;

  const std::filesystem::path root_;
  const std::filesystem::path cdi_;

  std::mutex mutex_;
  std::map<Slot, Use> uses_;
  uint64_t turns_ = 0;
};

}  // namespace rateio::kube
