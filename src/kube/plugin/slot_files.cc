// RUN/slots/slot-N holds three links, each of which the runtime follows and mounts:
//
//   link    mounted at             for an MPS client      for any other container
//   mps     /run/rateio/mps        its daemon's pipes     an empty folder of its own
//   switch  /run/rateio/switch     RUN/slots/to-shm       RUN/slots/aside
//   shm     /run/rateio/switch/shm its daemon's /dev/shm  the empty folder
//
// An MPS client needs its daemon's /dev/shm, and any other container must keep its pod's, but the
// mounts are fixed before it is known which this is. So the last one lands on "shm" in the switch,
// which in to-shm is a link to /dev/shm, and in aside a plain folder.
#include "kube/plugin/slot_files.h"

#include <cerrno>
#include <cstring>
#include <fstream>

#include "kube/plugin/cdi.h"

namespace rateio::kube {
namespace {

namespace fs = std::filesystem;

// Runtimes make a folder where a mount's source is missing, and none can be made here.
constexpr std::string_view kBarred = "/dev/null/barred";

// Not a name that the runtime would read as a spec.
fs::path draft_of(const fs::path& file) { return file.native() + ".new"; }

void point(const fs::path& link, const fs::path& target) {
  fs::remove(draft_of(link));
  fs::create_symlink(target, draft_of(link));
  if (fs::is_directory(fs::symlink_status(link))) fs::remove_all(link);
  fs::rename(draft_of(link), link);
}

void publish(const fs::path& file, std::string_view text) {
  std::ofstream out(draft_of(file), std::ios::binary);
  out << text;
  out.close();
  if (!out) throw fs::filesystem_error("cannot write", file, {errno, std::generic_category()});
  fs::rename(draft_of(file), file);
}

Result<> change_files(const auto& change) try {
  change();
  return {};
} catch (const fs::filesystem_error& error) {
  return fail(Code::kUnavailable, "cannot write {}: {}", error.path1().native(),
              error.code().message());
}

}  // namespace

Result<std::unique_ptr<SlotFiles>> SlotFiles::open(const PluginOptions& options) {
  std::unique_ptr<SlotFiles> files;
  RATEIO_TRY(change_files([&] {
    files.reset(new SlotFiles(fs::absolute(options.run / "slots"), options.cdi));
    const fs::path& root = files->root_;
    fs::create_directories(root / "aside/shm");
    fs::create_directories(root / "to-shm");
    if (!fs::is_symlink(root / "to-shm/shm")) fs::create_symlink("/dev/shm", root / "to-shm/shm");
    if (!options.cdi.empty()) fs::create_directories(options.cdi);
    for (const fs::directory_entry& entry : fs::directory_iterator(root)) {
      if (const auto slot = parse_slot(entry.path().filename().native())) files->uses_[*slot];
    }
  }));
  return files;
}

SlotFiles::~SlotFiles() {
  for (const auto& [slot, use] : uses_) std::ignore = write_bar(slot);
}

std::array<SlotMount, 3> SlotFiles::mounts(Slot slot) const {
  const fs::path folder = root_ / slot_name(slot);
  return {{{std::string(kPipesInContainer), folder / "mps"},
           {"/run/rateio/switch", folder / "switch", true},
           {"/run/rateio/switch/shm", folder / "shm"}}};
}

Result<> SlotFiles::write_bar(Slot slot) const {
  return change_files([&] {
    if (!cdi_.empty()) fs::remove(cdi_ / cdi_file_name(slot));
    fs::create_directories(root_ / slot_name(slot));
    point(root_ / slot_name(slot) / "mps", kBarred);
  });
}

Result<> SlotFiles::bar(Slot slot) {
  const std::scoped_lock lock(mutex_);
  uses_[slot] = {++turns_};
  return write_bar(slot);
}

SlotFiles::Ticket SlotFiles::take_ticket(Slot slot) {
  const std::scoped_lock lock(mutex_);
  uses_[slot] = {++turns_};
  return {slot, turns_};
}

Result<> SlotFiles::fill(Ticket ticket, const Delivery& delivery, std::string_view spec) {
  const std::scoped_lock lock(mutex_);
  if (const auto use = uses_.find(ticket.slot);
      use == uses_.end() || use->second.turn != ticket.turn) {
    return fail(Code::kCancelled, "{} has passed to a later container", slot_name(ticket.slot));
  }
  const Result<> written = change_files([&] {
    const fs::path folder = root_ / slot_name(ticket.slot);
    // Not shared, or one container could put a daemon there for the others to find.
    const fs::path empty = folder / "empty";
    fs::remove_all(empty);
    fs::create_directories(empty);
    fs::permissions(empty, fs::perms::all | fs::perms::sticky_bit);
    const bool is_client = !delivery.mps_pipes.empty();
    const bool shares_memory = is_client && !delivery.mps_memory.empty();
    point(folder / "switch", root_ / (shares_memory ? "to-shm" : "aside"));
    point(folder / "shm", shares_memory ? fs::absolute(delivery.mps_memory) : empty);
    if (!cdi_.empty()) publish(cdi_ / cdi_file_name(ticket.slot), spec);
    point(folder / "mps", is_client ? fs::absolute(delivery.mps_pipes) : empty);
  });
  if (!written) std::ignore = write_bar(ticket.slot);
  return written;
}

void SlotFiles::sweep(const Slots& held) {
  const std::scoped_lock lock(mutex_);
  for (auto entry = uses_.begin(); entry != uses_.end();) {
    auto& [slot, use] = *entry;
    const bool is_free = !held.contains(slot);
    if (!std::exchange(use.was_free, is_free) || !is_free) {
      ++entry;
      continue;
    }
    std::error_code ignored;
    if (!cdi_.empty()) fs::remove(cdi_ / cdi_file_name(slot), ignored);
    fs::remove_all(root_ / slot_name(slot), ignored);
    entry = uses_.erase(entry);
  }
}

}  // namespace rateio::kube
