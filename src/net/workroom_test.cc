#include "net/workroom.h"

#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <latch>

namespace rateio::net::workroom_test {
namespace {

constexpr Party kRude{0};
constexpr Party kCalm{1};

class Workrooms : public testing::Test {
 protected:
  // Its job lasts until `release` is counted down.
  bool block(size_t weight, bool is_packed = false) {
    return workroom.post({kRude, weight, is_packed, [this] {
                            ++started;
                            started.notify_all();
                            release.wait();
                          }});
  }

  void wait_for(int count) {
    for (int seen = started; seen < count; seen = started) started.wait(seen);
  }

  void serve_another() {
    std::promise<void> promise;
    const std::future<void> done = promise.get_future();
    workroom.post({kCalm, 100, false, [own = std::move(promise)]() mutable { own.set_value(); }});
    done.wait();
  }

  std::latch release{1};
  std::atomic<int> started = 0;
  Workroom workroom{2, 100};
};

TEST_F(Workrooms, OneThreadIsLeftForOthers) {
  for (int i = 0; i < 5; ++i) block(1);
  wait_for(2);
  serve_another();
  EXPECT_EQ(started, 2);
  release.count_down();
  wait_for(5);
}

TEST_F(Workrooms, HeavyJobsRunOneAtATimeAndPackedOnesAreCounted) {
  block(60);
  wait_for(1);
  for (size_t i = 0; i < Workroom::kMostPacked; ++i) EXPECT_TRUE(block(60, true));
  EXPECT_FALSE(block(60, true));
  serve_another();
  EXPECT_EQ(started, 1);
  release.count_down();
}

}  // namespace
}  // namespace rateio::net::workroom_test
