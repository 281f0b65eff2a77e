#include <gmock/gmock.h>

#include <array>
#include <cmath>

#include "base/tensor.h"
#include "base/text.h"
#include "base/units.h"

namespace rateio::base_test {
namespace {

using namespace std::chrono_literals;
using namespace std::string_view_literals;
using testing::HasSubstr;

TEST(Units, AreReadAsPeopleWriteThem) {
  EXPECT_EQ(parse_duration(" 1.5 Seconds").value(), 1500ms);
  EXPECT_EQ(parse_duration("250µs").value(), 250us);
  EXPECT_EQ(parse_bytes("4Gi").value(), mebibytes(4096));
  EXPECT_EQ(parse_bytes("1.5 mb").value(), Bytes{1'500'000});
  EXPECT_EQ(to_string(Duration(1500us)), "1.5 ms");
  EXPECT_EQ(to_string(mebibytes(1000)), "1000 MiB");
}

TEST(Units, AnAmbiguousOrEndlessDurationIsRefused) {
  for (const char* text : {"50", "", "ms", "-1s", "1,5s", "nan s", "inf s", "1e30h"}) {
    EXPECT_FALSE(parse_duration(text)) << text;
  }
}

TEST(Text, QuotingLeavesOneShortLineOfUtf8) {
  EXPECT_EQ(quote("olá\n\xff"), R"("olá\x0a\xff")");
  EXPECT_LT(quote(std::string(10'000, 'x')).size(), 110);
  for (const char* text : {"\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82"}) {
    EXPECT_FALSE(is_utf8(text));
  }
  EXPECT_TRUE(is_utf8("€😀"));
}

TEST(Text, OnlyACloseWordIsSuggested) {
  constexpr std::array kKeys = {"tenants"sv, "max_batch"sv, "slo"sv};
  EXPECT_EQ(nearest("tennants", kKeys), "tenants");
  EXPECT_EQ(nearest("max_batch_size", kKeys), "max_batch");
  EXPECT_EQ(nearest("colour", kKeys), std::nullopt);
}

TEST(Tensor, AShapeThatOverflowsIsRefusedEvenIfEmpty) {
  constexpr int64_t kHuge = int64_t{1} << 32;
  EXPECT_EQ(count_elements({}).value(), 1);
  EXPECT_EQ(count_elements({3, 0}).value(), 0);
  for (const Shape& shape : {Shape{kHuge, kHuge}, {0, kHuge, kHuge}, {INT64_MAX}, {-1}}) {
    EXPECT_FALSE(count_elements(shape)) << to_string(shape);
  }
}

TEST(Tensor, StringsMustFillTheirDataExactly) {
  const auto make = [](std::string_view data) {
    return make_tensor("text", DataType::kBytes, {1}, Buffer::copy_of(data));
  };
  EXPECT_TRUE(make("\2\0\0\0hi"sv));
  EXPECT_THAT(make("\3\0\0\0hi"sv).error().message, HasSubstr("cut short"));
  EXPECT_THAT(make("\xff\xff\xff\xff"sv).error().message, HasSubstr("cut short"));
  EXPECT_THAT(make("\0\0\0\0\0\0\0\0"sv).error().message, HasSubstr("has 2"));
}

TEST(DataType, SixteenBitFloatsRoundToTheNearestEven) {
  EXPECT_EQ(Fp16(1.0).bits, 0x3C00);
  EXPECT_EQ(static_cast<double>(Fp16(2049.0)), 2048);
  EXPECT_EQ(static_cast<double>(Bf16(257.0)), 256);
  EXPECT_EQ(static_cast<double>(Bf16(259.0)), 260);
  EXPECT_TRUE(std::isnan(static_cast<double>(Bf16(NAN))));
}

}  // namespace
}  // namespace rateio::base_test
