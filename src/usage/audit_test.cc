#include "usage/audit.h"

#include <gtest/gtest.h>

#include <fstream>
#include <random>

#include "config/scratch_folder.h"
#include "usage/failed_logins.h"
#include "wire/json.h"

namespace rateio::usage::audit_test {
namespace {

using namespace std::chrono_literals;

constexpr Time kStart{1h};

uint64_t lines_for(FailedLogins& logins, std::string_view peer, int tries) {
  uint64_t lines = 0;
  for (int i = 0; i < tries; ++i)
    lines += uint64_t{logins.note("tenant", peer, i % 2 == 0, kStart)};
  return lines;
}

TEST(FailedLogins, AFloodIsCountedAndHidesNoOtherPeer) {
  FailedLogins logins;
  EXPECT_EQ(lines_for(logins, "10.0.0.1", 1003), 3);
  EXPECT_EQ(lines_for(logins, "10.0.0.2", 1), 1);
  const auto left = logins.end_period();
  ASSERT_EQ(left.size(), 1);
  EXPECT_EQ(left[0].source, "10.0.0.1");
  EXPECT_EQ(left[0].count, 1000);
  EXPECT_EQ(left[0].with_key, 500);
  EXPECT_EQ(lines_for(logins, "10.0.0.1", 1), 1);
}

TEST(FailedLogins, APeriodRunsFromItsFirstFailure) {
  FailedLogins logins;
  EXPECT_FALSE(logins.period_end());
  logins.note("admin", "10.0.0.1", true, kStart);
  logins.note("admin", "10.0.0.1", true, kStart + 59s);
  EXPECT_EQ(logins.period_end(), kStart + 1min);
  logins.end_period();
  EXPECT_FALSE(logins.period_end());
}

TEST(FailedLogins, OneIpv6NetworkIsOneSource) {
  FailedLogins logins;
  for (int i = 0; i < 1000; ++i) lines_for(logins, "2001:db8:0:1::" + std::to_string(i), 1);
  EXPECT_EQ(lines_for(logins, "2001:db8:0:2::1", 1), 1);
  const auto left = logins.end_period();
  ASSERT_EQ(left.size(), 1);
  EXPECT_EQ(left[0].source, "2001:db8:0:1::/64");
  EXPECT_EQ(left[0].count, 997);
}

TEST(FailedLogins, CountlessPeersAreAllCountedInBoundedRoomAndHideNoOtherDoor) {
  const unsigned seed = std::random_device()();
  SCOPED_TRACE("seed " + std::to_string(seed));
  std::mt19937 random(seed);
  FailedLogins logins;
  uint64_t told = 0;
  for (int i = 0; i < 20'000; ++i) {
    const std::string network = "10.0." + std::to_string(random() % 20) + ".";
    told += lines_for(logins, network + std::to_string(random() % 256), 1);
  }
  EXPECT_LE(told, FailedLogins::kMostSources * FailedLogins::kLinesEach);
  EXPECT_TRUE(logins.note("admin", "192.0.2.1", true, kStart));
  const auto left = logins.end_period();
  EXPECT_LE(left.size(), FailedLogins::kMostSources + 1);
  for (const FailedLogins::LeftOut& each : left) told += each.count;
  EXPECT_EQ(told, 20'000);
}

class AuditFile : public config::ScratchFolder {
 protected:
  std::vector<wire::Json> lines() const {
    std::vector<wire::Json> all;
    std::ifstream stream(folder / "audit.jsonl");
    for (std::string line; std::getline(stream, line);) {
      EXPECT_LT(line.size(), 270'000);
      all.push_back(wire::parse_json(line).value());
    }
    return all;
  }

  const AuditEvent vast{.action = "reload", .details = std::vector(1000, std::string(1000, 'x'))};
};

TEST_F(AuditFile, AnyTextStaysOnOneLineOfBoundedSize) {
  {
    AuditLog audit;
    ASSERT_TRUE(audit.open(folder));
    audit.record({.actor = "a\"}\n{\xFF"});
    audit.record(vast);
  }
  const auto all = lines();
  ASSERT_EQ(all.size(), 2);
  EXPECT_EQ(*all[0].find("actor")->as<std::string>(), R"(a"}\x0a{\xff)");
  const auto& details = *all[1].find("details")->as<wire::Json::Array>();
  EXPECT_EQ(*details.back().as<std::string>(),
            "and " + std::to_string(1001 - details.size()) + " more");
}

TEST_F(AuditFile, WhatCannotWaitForTheDiskIsCountedAndLogged) {
  constexpr int64_t kEvents = 70;
  const std::filesystem::path file = folder / "audit.jsonl";
  testing::internal::CaptureStderr();
  {
    AuditLog audit;
    EXPECT_TRUE(audit.open(folder));
    std::filesystem::remove(file);
    std::filesystem::create_directory(file);
    for (int i = 0; i < kEvents; ++i) audit.record(vast);
    std::filesystem::remove(file);
  }
  const std::string logged = testing::internal::GetCapturedStderr();
  const auto all = lines();
  ASSERT_FALSE(all.empty());
  ASSERT_EQ(*all.back().find("action")->as<std::string>(), "audit.gap");
  // A writer that starts late leaves more than one gap.
  int64_t missing = 0;
  int64_t written = 0;
  for (const wire::Json& line : all) {
    const bool is_gap = *line.find("action")->as<std::string>() == "audit.gap";
    (is_gap ? missing : written) += *line.find("count")->as<int64_t>();
  }
  EXPECT_EQ(written + missing, kEvents);
  EXPECT_EQ(std::ranges::count(logged, '}'), missing);
}

}  // namespace
}  // namespace rateio::usage::audit_test
