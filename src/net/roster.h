#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/units.h"
#include "net/party.h"

namespace rateio::net {

// Who has which connections, and who gives one up when there are too many. There are two bounds:
// each listener's own limit, and the descriptors that all of them share. At either, a newcomer
// takes the place of a connection that waits for its client. Past that are a few spare places,
// which no one party can fill. It does no I/O, and is for any thread.
class Roster {
  struct Slot;

 public:
  // A refused connection stays open for its client to read why, until this many more are refused.
  static constexpr size_t kMostRefused = 16;
  // How long a new connection has to show its key before it is the first to go.
  static constexpr Duration kGrace = std::chrono::seconds(1);

  // The connections under one bound. Only the roster touches it.
  struct Scope {
    // Where evictions begin, and the most for one party.
    uint32_t limit = 0;
    uint32_t spare = 0;
    uint32_t count = 0;
    std::unordered_map<Party, uint32_t> of_party;
  };

  class Host {
   public:
    virtual ~Host() = default;
    // Is to close that connection soon. Called under the roster's lock.
    virtual void evict(uint64_t id, std::string why) = 0;
  };

  // One connection's entry, for its own thread. It starts as a busy stranger's.
  class Place {
   public:
    Place(Place&& other) noexcept
        : roster_(other.roster_), slot_(std::exchange(other.slot_, nullptr)), id_(other.id_) {}
    Place& operator=(Place&&) = delete;
    ~Place() { leave(); }

    uint64_t id() const { return id_; }

    // Only a connection that waits for its client can be evicted.
    void wait_from(Time time);
    void be_busy() { wait_from(Time::max()); }

    // Counts it as the party's, or else says why not.
    std::optional<std::string> claim(Party party);
    // After this the others do nothing.
    void leave();

   private:
    friend Roster;
    Place(Roster& roster, Slot& slot, uint64_t id) : roster_(&roster), slot_(&slot), id_(id) {}

    Roster* roster_;
    Slot* slot_;
    uint64_t id_;
  };

  struct Entry {
    Place place;
    // Which bound has been reached, if any.
    std::optional<std::string> shortage;
    bool is_refused = false;
  };

  // The scope of a listener, which lasts as long as the roster.
  Scope& add_listener(uint32_t limit);

  // `descriptors` is the process's limit, of which a part is kept for files and other sockets.
  // `host` must outlive the place.
  Entry enter(Scope& listener, Host& host, uint64_t descriptors, Time now);

  // For when others have used the descriptors up. False if no connection is about to close.
  bool free_descriptors(Time now);

  // So many evicted connections are still open that no more should be accepted yet.
  bool is_behind() const;

  static std::string why_no_descriptor();

 private:
  struct Slot {
    enum class State : uint8_t { kFree, kCounted, kRefused, kEvicted };

    // The only member that is written without the lock.
    std::atomic<Time> waits_from = Time::max();
    State state = State::kFree;
    Party party = Party::kStranger;
    // Its party's counts, in its listener and in all.
    uint32_t* in_listener = nullptr;
    uint32_t* in_all = nullptr;
    Scope* listener = nullptr;
    Host* host = nullptr;
    uint64_t id = 0;
  };

  std::string why_full(const Scope& scope) const;
  Slot* choose_victim(const Scope& scope, Time now, bool is_last_resort);
  bool make_room(const Scope& scope, Time now);
  void count(Slot& slot, Party party);
  void set_state(Slot& slot, Slot::State state);
  void evict(Slot& slot, std::string why);

  std::mutex mutex_;
  Scope all_;
  std::deque<Scope> listeners_;
  std::deque<Slot> slots_;
  std::vector<Slot*> free_;
  std::deque<Slot*> refused_;
  std::atomic<uint32_t> evicted_ = 0;
  uint64_t next_id_ = 0;
};

}  // namespace rateio::net
