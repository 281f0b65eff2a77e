// One of our pods, and how far it has come.
#pragma once

#include "kube/scheduler/book.h"

namespace rateio::kube {

enum class Stage : uint8_t {
  // It has another's gate, or was deleted before it was bound.
  kAside,
  kWaiting,
  // It has a place in the book, and kube-scheduler has yet to agree.
  kReserved,
  // A binding has been sent, and may take effect. Its place cannot be given up.
  kBinding,
  kBound,
};

// A call of kube-scheduler's that waits for its answer.
enum class Ticket : uint64_t {};

struct TrackedPod {
  PodKey key{};
  PodObject object;
  Stage stage = Stage::kAside;
  Time since;

  // While it waits: what keeps it out of the book, as a predicate.
  std::string refusal;
  // kube-scheduler found no node at all for it, and has not asked about it since.
  std::string rejection;
  // It has had its one more try, for a rejection that evictions might cure.
  bool was_pardoned = false;
  // Nodes that it is not to get, until then. kube-scheduler's refusals last until it relents.
  std::map<std::string, Time, std::less<>> shunned;
  // The rest of its gang runs, or has ended, and no more are coming.
  bool is_straggler = false;

  // From kReserved on.
  Place place;
  Time started;
  bool is_being_evicted = false;

  // While it is reserved.
  Time deadline;
  int failed_bindings = 0;
  // Whether kube-scheduler has been made to look at it since.
  bool is_announced = false;
  bool has_passed_filter = false;
  std::optional<Ticket> ticket;

  // The watch may lag behind these two.
  bool is_ungated = false;
  std::string version;

  // A patch is on its way, or is not to be sent before then.
  bool is_being_patched = false;
  // What its success will show. One that was sent before a reservation or a binding shows nothing.
  enum class Proof : uint8_t { kNothing, kAnnounced, kFenced } proof = Proof::kNothing;
  Time patch_after;
  // Until then a binding of which we know no outcome may take effect, unless a patch voids it.
  std::optional<Time> unsure_until;

  bool has_place() const { return stage >= Stage::kReserved; }
  // Empty where it is in none.
  std::string gang() const {
    return object.request.gang.empty() ? "" : object.id.space + "/" + object.request.gang;
  }
};

}  // namespace rateio::kube
