#include "net/roster.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

namespace rateio::net::roster_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Optional;

constexpr Party kAds{0};
constexpr Party kSearch{1};

// A listener of 16 places, and so of 2 spare ones.
class Places : public testing::Test, public Roster::Host {
 public:
  void evict(uint64_t id, std::string /*why*/) override { evicted.push_back(id); }

 protected:
  // Returns the id of the last. They are refused unless they are in `open`.
  uint64_t arrive(int count, Party party, bool is_busy = false, Roster::Scope* at = nullptr) {
    uint64_t id = 0;
    for (int i = 0; i < count; ++i) {
      time += std::chrono::microseconds(1);
      Roster::Entry entry = roster.enter(at != nullptr ? *at : listener, *this, descriptors, time);
      id = entry.place.id();
      why = entry.shortage;
      if (!entry.is_refused && party != Party::kStranger) why = entry.place.claim(party);
      if (!is_busy) entry.place.wait_from(time);
      const bool is_refused = entry.is_refused || (why && party != Party::kStranger);
      (is_refused ? refused : open).emplace(id, std::move(entry.place));
    }
    return id;
  }

  Roster roster;
  Roster::Scope& listener = roster.add_listener(16);
  uint64_t descriptors = 100'000;
  Time time;
  std::map<uint64_t, Roster::Place> open;
  std::map<uint64_t, Roster::Place> refused;
  std::vector<uint64_t> evicted;
  std::optional<std::string> why;
};

TEST_F(Places, TheLargestPartyGivesUpItsLongestIdle) {
  arrive(3, kSearch);
  arrive(13, kAds);
  open.at(3).be_busy();
  EXPECT_THAT(evicted, IsEmpty());
  EXPECT_TRUE(open.contains(arrive(2, kSearch)));
  EXPECT_THAT(evicted, ElementsAre(4, 5));
}

TEST_F(Places, AStrangerGoesFirstOnceItsGraceIsOver) {
  arrive(15, kAds);
  const uint64_t stranger = arrive(1, Party::kStranger);
  arrive(1, kSearch);
  time += Roster::kGrace;
  arrive(1, kSearch);
  EXPECT_THAT(evicted, ElementsAre(0, stranger));
}

TEST_F(Places, ABusyTenantLeavesTheSparePlacesToOthersAndCostsThemNone) {
  arrive(16, kAds, true);
  refused.erase(arrive(1, kAds, true));
  EXPECT_THAT(why, Optional(HasSubstr("limit of 16 connections")));
  EXPECT_TRUE(open.contains(arrive(2, kSearch)));
  EXPECT_TRUE(refused.contains(arrive(1, kSearch)));
  EXPECT_THAT(evicted, IsEmpty());
  open.erase(0);
  EXPECT_TRUE(open.contains(arrive(1, kSearch)));
}

TEST_F(Places, OnlyAFewRefusedConnectionsStayOpen) {
  arrive(16, kAds, true);
  const uint64_t last = arrive(2, kSearch, true);
  arrive(Roster::kMostRefused + 2, kSearch);
  EXPECT_THAT(evicted, ElementsAre(last + 1, last + 2));
}

TEST_F(Places, ListenersShareTheDescriptors) {
  descriptors = 24;  // Half are kept, and one of the rest is spare.
  arrive(11, Party::kStranger);
  arrive(1, Party::kStranger, false, &roster.add_listener(16));
  EXPECT_THAT(why, Optional(HasSubstr("file descriptor")));
  EXPECT_THAT(evicted, ElementsAre(0));
}

TEST_F(Places, AcceptingWaitsForTheEvictedToClose) {
  arrive(32, Party::kStranger);
  EXPECT_TRUE(roster.is_behind());
  open.erase(evicted.front());
  EXPECT_FALSE(roster.is_behind());
}

}  // namespace
}  // namespace rateio::net::roster_test
