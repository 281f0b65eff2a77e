#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <random>

#include "wire/json_request.h"
#include "wire/json_response.h"

namespace rateio::wire::json_test {
namespace {

using testing::HasSubstr;

Result<InferRequest> decode(std::string_view json) {
  return decode_json_request(Buffer::copy_of(json), json.size());
}

std::string one_input(std::string_view type, std::string_view shape, std::string_view data) {
  return R"({"inputs":[{"name":"x","datatype":")" + std::string(type) + R"(","shape":)" +
         std::string(shape) + R"(,"data":)" + std::string(data) + "}]}";
}

// A response's outputs have the form of a request's inputs.
Tensor round_trip(const Tensor& tensor) {
  std::string json(encode_json_response({.outputs = {{tensor}}})->front().view());
  json.replace(json.find("outputs"), 7, "inputs");
  return decode(json).value().inputs.at(0);
}

TEST(JsonRequest, OrderNestingNullsAndAByteOrderMarkMakeNoDifference) {
  const Tensor plain = decode(one_input("INT16", "[2,2]", "[1,2,3,-4]"))->inputs.at(0);
  const auto other = decode(
      "\xEF\xBB\xBF{\"id\": null, \"extra\": [{}],\r\n"
      R"("inputs": [{"data": [[1, 2], [3, -4]], "shape": [2, 2], "parameters": null,
                     "datatype": "int16", "name": "x"}], "outputs": null} )");
  ASSERT_TRUE(other) << other.error().message;
  EXPECT_EQ(other->inputs.at(0).data.view(), plain.data.view());
  EXPECT_EQ(load_element<int16_t>(plain.data.view(), 3), -4);
}

TEST(JsonRequest, CarriesAPriorityAndAClass) {
  const auto request = decode(R"({"inputs":[],"parameters":{"priority":2,"class":"Batch"}})");
  ASSERT_TRUE(request) << request.error().message;
  EXPECT_EQ(request->priority, 2);
  EXPECT_EQ(request->lowered_class, Class::kBatch);
}

TEST(JsonRequest, EachMistakeIsNamed) {
  for (const auto& [json, cause] : std::vector<std::pair<std::string, const char*>>{
           {"", "not valid JSON"},
           {"[]", "must be a JSON object"},
           {R"({"inputs":[]} {})", "not valid JSON"},
           {R"({"inputs":[{"name":"x"}]})", "has no \"shape\""},
           {R"({"inputs":[{"name":"x","name":"y"}]})", "twice"},
           {R"({"parameters":{"timeout":-1}})", "\"timeout\" must be"},
           {R"({"parameters":{"class":"low"}})", R"("batch" or "experiment", not "low")"},
           {R"({"parameters":{"class":1}})", R"("class" must be "online", )"},
           {one_input("FP32", "[2]", "[1 2]"), "not valid JSON"},
           {one_input("FP32", "[2]", "[1,2,]"), "element 2"},
           {one_input("FP32", "[1]", "[--1]"), "not a valid FP32"},
           {one_input("FP32", "[1]", "[1e39]"), "not a valid FP32"},
           {one_input("FP32", "[1]", "[1.5x]"), "not a valid FP32"},
           {one_input("FP32", "[2,2]", "[[1],[2,3,4]]"), "differ in length"},
           {one_input("FP32", "[1]", R"(["n/a"])"), R"(the text "n/a",)"},
           {R"({"instances":[1]})", R"(no "inputs")"},
           {R"({"id":")" + std::string(5000, 'x') + R"("})", "the limit is 4096"},
           {one_input("FLOAT", "[1]", "[1]"), "unknown datatype"},
           {one_input("INT8", "[1]", "[128]"), "\"128\", is not a valid INT8"},
           {one_input("UINT64", "[1]", "[-1]"), "not a valid UINT64"},
           {one_input("INT32", "[1]", "[1.5]"), "not a valid INT32"},
           {one_input("FP16", "[1]", "[70000]"), "not a valid FP16"},
           {one_input("FP32", "[1]", "[null]"), "not a valid FP32"},
           {one_input("BYTES", "[1]", "[1]"), "not a valid BYTES"},
           {one_input("FP32", "[1]", "[1,2]"), "needs 1 elements but \"data\" has 2"},
           {one_input("FP64", "[4000000000]", "[1]"), "has 1"},
           {one_input("FP32", "[4294967296,4294967296]", "[]"), "overflows"},
           {one_input("FP32", "[99999999999999999999]", "[]"), "64-bit integers"},
           {one_input("FP32", "[1]", std::string(5000, '[') + std::string(5000, ']')), "nested"}}) {
    const auto request = decode(json);
    ASSERT_FALSE(request) << json;
    EXPECT_THAT(request.error().message, HasSubstr(cause)) << json.substr(0, 100);
  }
}

TEST(JsonRequest, DamageAnywhereGivesAnErrorOrASoundTensor) {
  const std::string good =
      R"({"id":"a","parameters":{"p":"q","timeout":5},"inputs":[{"data":[["a\n"],["b"]],"name":"s",)"
      R"("datatype":"BYTES","shape":[2,1]},{"name":"x","datatype":"FP32","shape":[2],)"
      R"("data":[1e3,NaN]}],"outputs":[{"name":"y","parameters":{"binary_data":true}}]})";
  ASSERT_TRUE(decode(good));
  for (size_t at = 0; at < good.size(); ++at) {
    EXPECT_FALSE(decode(good.substr(0, at))) << at;
    for (const char damage : std::string_view("{}[]\",:\\ 9n")) {
      std::string json = good;
      json[at] = damage;
      for (const Tensor& input : decode(json).value_or(InferRequest{}).inputs) {
        EXPECT_TRUE(make_tensor(input.name, input.type, input.shape, input.data)) << json;
      }
    }
  }
}

TEST(JsonResponse, FloatsComeBackBitForBit) {
  std::vector<float> values = {0.0F,     -0.0F,     1.0F, 1e10F,        0.1F,
                               INFINITY, -INFINITY, NAN,  3.4028235e38F};
  std::mt19937 random(values.size());
  while (values.size() < 20'000) {
    const auto value = std::bit_cast<float>(static_cast<uint32_t>(random()));
    if (!std::isnan(value)) values.push_back(value);
  }
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size() * 4);
  EXPECT_TRUE(round_trip({"x", DataType::kFp32, {20'000}, Buffer::copy_of(bytes)}).data.view() ==
              bytes);
}

TEST(JsonResponse, FloatsHaveTheirShortestDigits) {
  const std::vector<float> values = {0.1F,         -12.5F, 0.00012345678F, 1234567.5F,
                                     0.100000024F, 3,      1e-5F};
  const Buffer data =
      Buffer::copy_of({reinterpret_cast<const char*>(values.data()), values.size() * 4});
  EXPECT_THAT(
      encode_json_response({.outputs = {{{"x", DataType::kFp32, {7}, data}}}})->front().view(),
      HasSubstr("[0.1,-12.5,0.00012345678,1234567.5,0.100000024,3.0,1e-05]"));
}

TEST(JsonResponse, AHugeAnswerHasToBeBinary) {
  const Tensor huge{
      "x", DataType::kUint8, {kMaxJsonElements + 1}, Buffer::allocate(kMaxJsonElements + 1)};
  EXPECT_THAT(encode_json_response({.outputs = {{huge}}}).error().message, HasSubstr("binary"));
  EXPECT_TRUE(encode_json_response({.outputs = {{huge, true}}}));
}

TEST(JsonResponse, TextStaysTextAndOtherBytesAreRefused) {
  std::string bytes;
  append_string(bytes, std::string_view("\"\\\n\0é", 6));
  EXPECT_EQ(round_trip({"a\"b", DataType::kBytes, {1}, Buffer::copy_of(bytes)}).data.view(), bytes);
  append_string(bytes, "\xff");
  const Tensor binary{"x", DataType::kBytes, {2}, Buffer::copy_of(bytes)};
  EXPECT_THAT(encode_json_response({.outputs = {{binary}}}).error().message, HasSubstr("binary"));
}

}  // namespace
}  // namespace rateio::wire::json_test
