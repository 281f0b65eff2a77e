#include "backend/padding.h"

#include <gmock/gmock.h>

#include <numeric>

#include "backend/batch.h"
#include "backend/padding_probe.h"

namespace rateio::backend::padding_test {
namespace {

using testing::HasSubstr;
using testing::Optional;

// Each character is one INT8.
Tensor letters(const Shape& shape, std::string_view text) {
  return {"x", DataType::kInt8, shape, Buffer::copy_of(text)};
}

Padding dots(const std::vector<uint32_t>& axes, bool left = false) {
  return {{{axes, "."}}, {{axes}}, left};
}

// Echoes a batch, checks that each member gets itself back, and returns what the model was given.
std::string seen_by_model(const Tensor& first, const Tensor& second, const Padding& padding) {
  const Tensors a{first};
  const Tensors b{second};
  std::string seen;
  const auto echo = [&](const Tensors& inputs) -> Result<Tensors> {
    seen = inputs[0].data.view();
    return inputs;
  };
  const auto answers = run_batch(std::vector{&a, &b}, echo, &padding);
  if (!answers) return seen.empty() ? answers.error().message : "failed after the model ran";
  for (size_t i = 0; const Tensor* given : {&first, &second}) {
    const Tensor& answer = (*answers)[i++][0];
    EXPECT_EQ(answer.shape, given->shape);
    EXPECT_EQ(answer.data.view(), given->data.view());
  }
  return seen;
}

TEST(Padding, GoesOnEitherSideOfAnyAxesAndComesOffAgain) {
  const Tensor two = letters({2, 1}, "ab");
  const Tensor three = letters({1, 3}, "cde");
  EXPECT_EQ(seen_by_model(two, three, dots({1})), "a..b..cde");
  EXPECT_EQ(seen_by_model(three, two, dots({1}, true)), "cde..a..b");
  const Tensor square = letters({1, 2, 2}, "cdef");
  EXPECT_EQ(seen_by_model(letters({1, 1, 2}, "ab"), square, dots({1})), "ab..cdef");
  EXPECT_EQ(seen_by_model(letters({1, 2, 1}, "ab"), square, dots({2})), "a.b.cdef");
  EXPECT_EQ(seen_by_model(letters({1, 1, 1}, "a"), square, dots({1, 2})), "a...cdef");
  EXPECT_EQ(seen_by_model(letters({1, 1, 1}, "a"), square, dots({2, 1}, true)), "...acdef");
}

TEST(Padding, OfStringsIsWholeElements) {
  const auto pack = [](std::initializer_list<std::string_view> elements) {
    std::string bytes;
    for (const std::string_view element : elements) append_string(bytes, element);
    return bytes;
  };
  const Tensor two{"x", DataType::kBytes, {2, 1}, Buffer::adopt(pack({"one", ""}))};
  const Tensor wide{"x", DataType::kBytes, {1, 2}, Buffer::adopt(pack({"a", "longer"}))};
  EXPECT_EQ(seen_by_model(two, wide, {{{{1}, pack({"<pad>"})}}, {{{1}}}}),
            pack({"one", "<pad>", "", "<pad>", "a", "longer"}));
}

TEST(Padding, ThatCannotBeDoneFailsBeforeTheModelRuns) {
  EXPECT_THAT(seen_by_model(letters({1, 0}, ""), letters({1, 1}, "a"), dots({1})),
              HasSubstr("cannot be padded"));
  EXPECT_THAT(seen_by_model(letters({1, 1, 2}, "ab"), letters({1, 2, 1}, "cd"), dots({1})),
              HasSubstr("differs in shape"));
  const std::string text(2000, 'a');
  EXPECT_THAT(seen_by_model(letters({2000, 1}, text), letters({1, 2000}, text), dots({1})),
              HasSubstr("more than 8 times"));
}

TEST(Padding, NeedsOneLengthAndSomethingUnmaskedInEveryRow) {
  const Padding padding{.inputs = {{{1}, "."}, {{1}, "0", true}}};
  const Tensor text = letters({2, 2}, "abcd");
  EXPECT_EQ(length_of(padding, Tensors{text, letters({2, 2}, "1001")}), 2);
  EXPECT_EQ(length_of(padding, Tensors{text, letters({2, 2}, "1100")}), std::nullopt);
  EXPECT_EQ(length_of(padding, Tensors{text, letters({2, 1}, "11")}), std::nullopt);
}

// Probes a model that gives one float for each row of floats, which are padded with zeros.
std::optional<std::string> probe(const std::function<Result<float>(std::vector<float>)>& reduce) {
  const auto run = [&](const Tensors& inputs) -> Result<Tensors> {
    const int64_t rows = inputs[0].shape[0];
    const Buffer out = Buffer::allocate(rows * sizeof(float));
    for (int64_t row = 0; row < rows; ++row) {
      std::vector<float> values(inputs[0].shape[1]);
      for (size_t i = 0; i < values.size(); ++i) {
        values[i] = load_element<float>(inputs[0].data.view(), row * values.size() + i);
      }
      store_element(out.data(), row, RATEIO_TRY(reduce(std::move(values))));
    }
    return Tensors{{"y", DataType::kFp32, {rows}, out}};
  };
  const Signature signature{{{"x", DataType::kFp32, {kDynamic, kDynamic}}},
                            {{"y", DataType::kFp32, {kDynamic}}}};
  const Padding padding{{{{1}, std::string(sizeof(float), '\0')}}, {Padding::Rule{}}};
  return why_padding_is_unsafe(signature, padding, run, 1e-4);
}

float sum(const std::vector<float>& row) { return std::accumulate(row.begin(), row.end(), 0.0F); }

TEST(PaddingProbe, AllowsASumButNotAMeanOrAnExtreme) {
  const auto changed = Optional(HasSubstr(R"(padding changes output "y")"));
  EXPECT_EQ(probe(sum), std::nullopt);
  EXPECT_THAT(probe([](const auto& row) { return sum(row) / static_cast<float>(row.size()); }),
              changed);
  EXPECT_THAT(probe([](const auto& row) { return std::ranges::max(row); }), changed);
  EXPECT_THAT(probe([](const auto& row) { return std::ranges::min(row); }), changed);
}

TEST(PaddingProbe, LooksForLengthsThatTheModelTakesAndOtherwiseSaysNo) {
  const auto needing = [](size_t least) {
    return probe([=](const std::vector<float>& row) -> Result<float> {
      if (row.size() < least) return fail(Code::kInvalid, "too short");
      return sum(row);
    });
  };
  EXPECT_EQ(needing(400), std::nullopt);
  EXPECT_THAT(needing(100'000), Optional(HasSubstr("too short")));
}

}  // namespace
}  // namespace rateio::backend::padding_test
