#include "backend/batch.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "backend/batch_probe.h"
#include "backend/onnx/division_guard.h"
#include "backend/onnx/runtime_message.h"

namespace rateio::backend::batch_test {
namespace {

using testing::HasSubstr;
using testing::Optional;

Tensors strings(const Shape& shape, std::initializer_list<std::string_view> elements) {
  std::string bytes;
  for (const std::string_view element : elements) append_string(bytes, element);
  return {{"x", DataType::kBytes, shape, Buffer::adopt(bytes)}};
}

Result<Tensors> echo(const Tensors& inputs) { return inputs; }

// Probes a model of one float input and output, which `change` computes in place.
std::optional<std::string> probe(
    const std::function<Result<>(std::span<float>, const Shape&)>& change) {
  const TensorSpec spec{"x", DataType::kFp32, {kDynamic, kDynamic}};
  const auto run = [&](Tensors tensors) -> Result<Tensors> {
    Buffer& data = tensors[0].data = Buffer::copy_of(tensors[0].data.view());
    RATEIO_TRY(change({reinterpret_cast<float*>(data.data()), data.size() / 4}, tensors[0].shape));
    return tensors;
  };
  return why_rows_are_not_independent({{spec}, {spec}}, run, 1e-4);
}

TEST(Batch, EachMemberGetsItsOwnRowsBack) {
  const Tensors a = strings({1, 2}, {"", "long text"});
  const Tensors b = strings({2, 2}, {"a", "bb", "ccc", ""});
  const auto answers = run_batch(std::vector{&a, &b}, echo).value();
  EXPECT_EQ(answers[0][0].data.view(), a[0].data.view());
  EXPECT_EQ(answers[1][0].data.view(), b[0].data.view());
  EXPECT_EQ(answers[1][0].shape, b[0].shape);
}

TEST(Batch, MismatchedMembersOrMissingRowsFailRatherThanMixAnswers) {
  const Tensors a = strings({1, 2}, {"a", "b"});
  const Tensors b = strings({2, 1}, {"c", "d"});
  EXPECT_FALSE(run_batch(std::vector{&a, &b}, echo));
  EXPECT_FALSE(run_batch(std::vector{&a, &a}, [&](const Tensors&) { return Result<Tensors>(a); }));
}

TEST(Probe, AllowsRoundingButNotAScaleTakenFromTheBatch) {
  EXPECT_EQ(probe([](std::span<float> values, const Shape& shape) {
              for (float& value : values) value *= shape[0] > 1 ? 1.000001F : 1;
              return Result<>();
            }),
            std::nullopt);
  EXPECT_THAT(probe([](std::span<float> values, const Shape&) {
                const float step = std::ranges::max(values) / 255;
                for (float& value : values) value = std::round(value / step) * step;
                return Result<>();
              }),
              Optional(HasSubstr("batch-mates")));
}

TEST(Probe, LooksForAShapeThatTheModelTakesAndOtherwiseSaysNo) {
  const auto needing = [](int64_t multiple) {
    return probe([=](std::span<float>, const Shape& shape) -> Result<> {
      if (shape[1] % multiple == 0) return {};
      return fail(Code::kInvalid, "wrong width");
    });
  };
  EXPECT_EQ(needing(32), std::nullopt);
  EXPECT_THAT(needing(1000), Optional(HasSubstr("wrong width")));
}

TEST(Probe, FindsAModelThatTrimsPaddingByTheLongestRow) {
  EXPECT_THAT(probe([](std::span<float> values, const Shape& shape) {
                size_t longest = 0;
                for (size_t i = 0; i < values.size(); ++i) {
                  if (values[i] != 0) longest = std::max<size_t>(longest, i % shape[1] + 1);
                }
                for (float& value : values) value /= static_cast<float>(longest);
                return Result<>();
              }),
              Optional(HasSubstr("batch-mates")));
}

template <typename T>
__attribute__((no_sanitize("undefined"))) void expect_division_survives(T dividend, T divisor) {
  const std::vector<T> operands = {dividend, divisor, 84, 2};
  const volatile T* const in_memory = operands.data();
  const onnx::DivisionGuard guard;
  EXPECT_EQ(in_memory[2] / in_memory[3], 42);
  EXPECT_FALSE(guard.tripped());
  EXPECT_EQ(in_memory[0] / in_memory[1], 0);
  EXPECT_EQ(in_memory[0] % in_memory[1], 0);
  EXPECT_TRUE(guard.tripped());
}

TEST(DivisionGuard, NotesAFaultAtEveryWidthAndCarriesOn) {
  expect_division_survives<uint8_t>(7, 0);
  expect_division_survives<uint16_t>(7, 0);
  expect_division_survives<int32_t>(INT32_MIN, -1);
  expect_division_survives<int64_t>(7, 0);
}

TEST(RuntimeMessage, LosesItsSourceLocations) {
  EXPECT_EQ(onnx::readable("Status Message: /build/core/math/ops.h:560 void onnxruntime::Iterator::"
                           "Append(ptrdiff_t, f(int)) const [with T = int] axis == 1 was false.\n"),
            "Status Message: axis == 1 was false.");
  EXPECT_EQ(onnx::readable("helper.h:59 Compute dimension mismatch (2)"),
            "Compute dimension mismatch (2)");
}

}  // namespace
}  // namespace rateio::backend::batch_test
