#include "kube/webhook/keyring.h"

#include <gmock/gmock.h>

#include <set>

namespace rateio::kube::keyring_test {
namespace {

using namespace std::chrono_literals;

constexpr Duration kStart = std::chrono::days(20'000);

std::vector<std::string> hosts() { return {"hook.space.svc", "127.0.0.1", "::1"}; }

Keyring rotated(const Keyring& ring, Duration now, std::optional<Duration> trusted_for = {}) {
  Result<Keyring> next = rotate(ring, hosts(), now, trusted_for);
  EXPECT_TRUE(next);
  return std::move(next).value_or(Keyring());
}

KeyPair served(const Keyring& ring) { return ring.current.value_or(KeyPair()); }

TEST(Keyring, ACertificateServesItsHostsWhileItIsValid) {
  const KeyPair first = served(rotated({}, kStart));
  EXPECT_TRUE(first.serves(hosts(), kStart - 30min));
  EXPECT_TRUE(first.serves(hosts(), kStart + kCertificateLife - 1s));
  EXPECT_FALSE(first.serves(hosts(), kStart + kCertificateLife));
  EXPECT_FALSE(first.serves(std::array<std::string, 1>{"hook.other.svc"}, kStart));
  EXPECT_FALSE(first.serves(std::array<std::string, 1>{"127.0.0.2"}, kStart));
}

// An API server sees each bundle, and a second replica each keyring, one step late.
TEST(Keyring, ThroughYearsOfRotationEveryCertificateServedIsValidAndTrusted) {
  Keyring ring = rotated({}, kStart);
  Duration published = kStart;
  std::set<std::string> certificates;
  for (Duration now = kStart; now < kStart + 3 * kCertificateLife;) {
    now += ring.next ? Duration(20s) : Duration(std::chrono::days(5));
    const Keyring before = std::exchange(ring, rotated(ring, now, now - published));
    if (ring.bundle() != before.bundle()) published = now;
    for (const KeyPair& each : {served(before), served(ring)}) {
      ASSERT_TRUE(each.serves(hosts(), now + std::chrono::days(100)));
      ASSERT_TRUE(before.bundle().contains(each.certificate));
      ASSERT_TRUE(ring.bundle().contains(each.certificate));
    }
    certificates.insert(served(ring).certificate);
  }
  EXPECT_EQ(certificates.size(), 5);
}

TEST(Keyring, TheNextCertificateWaitsUntilItHasBeenTrustedForAWhile) {
  const Duration now = kStart + std::chrono::days(300);
  const Keyring ring = rotated(rotated({}, kStart), now, 1000h);
  ASSERT_TRUE(ring.next);
  EXPECT_EQ(rotated(ring, now + 1000h), ring);
  EXPECT_EQ(rotated(ring, now + 1h, kTrustDelay - 1s), ring);
  EXPECT_EQ(rotated(ring, now + 1h, kTrustDelay).current, ring.next);
  EXPECT_EQ(rotated(ring, kStart + kCertificateLife - 5s, 5s).current, ring.next);
  EXPECT_EQ(rotated(ring, kStart + kCertificateLife).current, ring.next);
}

TEST(Keyring, OneThatHasExpiredOrLacksAHostIsReplacedAtOnce) {
  const Duration late = kStart + 2 * kCertificateLife;
  EXPECT_TRUE(served(rotated(rotated({}, kStart), late)).serves(hosts(), late));
  const Keyring other =
      rotate({}, std::array<std::string, 1>{"old"}, kStart, {}).value_or(Keyring());
  const Keyring ring = rotated(other, kStart);
  EXPECT_TRUE(served(ring).serves(hosts(), kStart));
  EXPECT_EQ(ring.previous, served(other).certificate);
}

TEST(Keyring, IsReadBackFromItsSecretLessWhatIsDamaged) {
  Keyring ring = rotated(rotated({}, kStart), kStart + std::chrono::days(300));
  ring.previous = served(rotated({}, kStart)).certificate;
  Json secret = object({{"data", ring.data()}});
  EXPECT_EQ(Keyring::read(secret), ring);
  member(member(secret, "data"), "tls.key") = {Field(secret)["data"]["next.key"].string()};
  member(member(secret, "data"), "previous.crt") = {"bm8gUEVN"};
  EXPECT_EQ(Keyring::read(secret), (Keyring{.next = ring.next}));
}

}  // namespace
}  // namespace rateio::kube::keyring_test
