#include "engine/padding_plan.h"

#include <gmock/gmock.h>

#include "engine/served_model.h"

namespace rateio::engine::padding_plan_test {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

// The stored element, or the error.
std::string fill(DataType type, const std::string& value) {
  const auto plan = plan_padding({.inputs = {{.name = "x", .value = value}}},
                                 {.inputs = {{"x", type, {kDynamic, kDynamic}}}});
  return plan ? plan->inputs[0].fill : plan.error().message;
}

TEST(PaddingPlan, StoresAValueOnlyInATypeThatHoldsIt) {
  EXPECT_EQ(fill(DataType::kInt16, "-2"), "\xFE\xFF");
  EXPECT_EQ(fill(DataType::kUint8, "7.0"), "\x07");
  EXPECT_EQ(fill(DataType::kUint64, "18446744073709551615"), std::string(8, '\xFF'));
  EXPECT_EQ(fill(DataType::kBool, "True"), "\x01");
  EXPECT_EQ(fill(DataType::kFp16, "-.INF"), "\x00\xFC"s);
  EXPECT_EQ(fill(DataType::kBytes, " "), "\x01\0\0\0 "s);
  EXPECT_THAT(fill(DataType::kUint8, "256"), HasSubstr(R"(is UINT8, which cannot hold "256")"));
  EXPECT_THAT(fill(DataType::kUint8, "-1"), HasSubstr("cannot hold"));
  EXPECT_THAT(fill(DataType::kInt64, "0.5"), HasSubstr("cannot hold"));
  EXPECT_THAT(fill(DataType::kFp16, "-1e9"), HasSubstr("cannot hold"));
  EXPECT_THAT(fill(DataType::kFp32, ""), HasSubstr("cannot hold"));
}

TEST(PaddingPlan, GivesOneKeyToStepsThatDifferOnlyInPaddedLength) {
  ServedModel model{.max_batch = 8};
  model.signature.inputs = {{"a", DataType::kInt8, {kDynamic, kDynamic, kDynamic}},
                            {"b", DataType::kInt8, {kDynamic, kDynamic}}};
  model.padding =
      plan_padding({.inputs = {{"a", {1}, "0"}, {"b", {1}, "0"}}}, model.signature).value();
  const auto step = [&](int64_t length, int64_t width, int64_t other_length) {
    return describe_step(
        {}, model,
        {{"a", DataType::kInt8, {1, length, width}, Buffer::adopt(std::string(length * width, 1))},
         {"b", DataType::kInt8, {1, other_length}, Buffer::adopt(std::string(other_length, 1))}});
  };
  const pool::Step usual = step(3, 2, 3);
  EXPECT_EQ(step(5, 2, 5).batch_key, usual.batch_key);
  EXPECT_EQ(step(5, 2, 5).row_size, 15);
  EXPECT_NE(step(3, 4, 3).batch_key, usual.batch_key);
  EXPECT_NE(step(3, 2, 5).batch_key, usual.batch_key);
  EXPECT_NE(step(0, 2, 0).batch_key, usual.batch_key);
  model.padding.reset();
  EXPECT_NE(step(5, 2, 5).batch_key, step(3, 2, 3).batch_key);
}

}  // namespace
}  // namespace rateio::engine::padding_plan_test
