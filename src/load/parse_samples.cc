#include <absl/strings/escaping.h>
#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>

#include "base/text.h"
#include "load/samples.h"
#include "wire/json_request.h"
#include "wire/json_response.h"

namespace rateio::load {
namespace {

using Element = simdjson::dom::element;
using Samples = std::vector<wire::InferRequest>;

Result<wire::InferRequest> decode(std::string_view json) {
  return wire::decode_json_request(Buffer::copy_of(json), json.size());
}

size_t count_values(Element value) {
  if (!value.is_array()) return 1;
  size_t count = 0;
  for (const Element item : simdjson::dom::array(value)) count += count_values(item);
  return count;
}

// perf_analyzer's files describe one row, and give its shape only where the model's is dynamic.
Result<Shape> find_shape(const TensorSpec& input, Element value, size_t count) {
  Shape shape;
  if (simdjson::dom::array given; value["shape"].get(given) == simdjson::SUCCESS) {
    for (const Element size : given) {
      if (size.get(shape.emplace_back()) != simdjson::SUCCESS) {
        return fail(Code::kInvalid, "the shape of {} must be whole numbers", quote(input.name));
      }
    }
    if (shape.size() + 1 == input.shape.size()) shape.insert(shape.begin(), 1);
    return shape;
  }
  shape = input.shape;
  if (std::ranges::count(shape, kDynamic) > 1 && shape[0] == kDynamic) shape[0] = 1;
  if (std::ranges::count(shape, kDynamic) > 1) {
    return fail(Code::kInvalid, R"(input {} has several dynamic axes, so it needs a "shape")",
                quote(input.name));
  }
  if (const auto open = std::ranges::find(shape, kDynamic); open != shape.end()) {
    *open = 1;
    *open = static_cast<int64_t>(count / std::max<size_t>(1, RATEIO_TRY(count_elements(shape))));
  }
  return shape;
}

// `value` is a list, {"content": ..., "shape": [...]} or {"b64": "..."}.
Result<Tensor> read_analyzer_input(const TensorSpec& input, Element value) {
  Element content;
  if (value["content"].get(content) != simdjson::SUCCESS) content = value;
  if (std::string_view encoded; content["b64"].get(encoded) == simdjson::SUCCESS) {
    std::string bytes;
    if (!absl::Base64Unescape(encoded, &bytes)) {
      return fail(Code::kInvalid, R"(the "b64" of {} is not base64)", quote(input.name));
    }
    const size_t count =
        input.type == DataType::kBytes ? 1 : bytes.size() / element_size(input.type);
    return make_tensor(input.name, input.type, RATEIO_TRY(find_shape(input, value, count)),
                       Buffer::adopt(std::move(bytes)));
  }
  const Shape shape = RATEIO_TRY(find_shape(input, value, count_values(content)));
  const std::string data = simdjson::minify(content);
  std::string json = R"({"inputs":[{"name":)";
  wire::append_json_string(json, input.name);
  json += fmt::format(R"(,"datatype":"{}","shape":{},"data":{}}}]}})", to_string(input.type),
                      to_string(shape), content.is_array() ? data : "[" + data + "]");
  return RATEIO_TRY(decode(json)).inputs.front();
}

Result<wire::InferRequest> read_analyzer_step(const std::vector<TensorSpec>& model, Element step) {
  if (!step.is_object()) return fail(Code::kInvalid, "must be an object of inputs by their names");
  wire::InferRequest request;
  for (const auto [name, value] : simdjson::dom::object(step)) {
    const TensorSpec* input = RATEIO_TRY(find_input(model, name));
    request.inputs.push_back(RATEIO_TRY(read_analyzer_input(*input, value)));
  }
  return request;
}

Result<> add(Samples& samples, const std::vector<TensorSpec>& model, Element value, bool is_step) {
  if (value.is_array()) {
    for (const Element item : simdjson::dom::array(value)) {
      RATEIO_TRY(add(samples, model, item, is_step));
    }
    return {};
  }
  if (Element steps; !is_step && value["inputs"].error() != simdjson::SUCCESS &&
                     value["data"].get(steps) == simdjson::SUCCESS) {
    return add(samples, model, steps, true);
  }
  if (samples.size() == kMostFileSamples) {
    return fail(Code::kInvalid, "has more than the limit of {} requests", kMostFileSamples);
  }
  const Result<> added = [&]() -> Result<> {
    wire::InferRequest request =
        RATEIO_TRY(is_step ? read_analyzer_step(model, value) : decode(simdjson::minify(value)));
    // Some servers publish no inputs.
    for (const Tensor& input : request.inputs) {
      if (!model.empty()) std::ignore = RATEIO_TRY(find_input(model, input.name));
    }
    samples.push_back(std::move(request));
    return {};
  }();
  if (added) return {};
  return fail(Code::kInvalid, "request {}: {}", samples.size() + 1, added.error().message);
}

}  // namespace

Result<Samples> parse_samples(const std::vector<TensorSpec>& model, std::string_view json) {
  const simdjson::padded_string padded(json);
  simdjson::dom::parser parser;
  simdjson::dom::document_stream documents;
  simdjson::error_code error = parser.parse_many(padded, json.size() + 1).get(documents);
  Samples samples;
  if (error == simdjson::SUCCESS) {
    for (auto document : documents) {
      Element value;
      error = document.get(value);
      if (error != simdjson::SUCCESS) break;
      RATEIO_TRY(add(samples, model, value, false));
    }
  }
  if (error == simdjson::SUCCESS && documents.truncated_bytes() != 0 && !trim(json).empty()) {
    error = simdjson::INCOMPLETE_ARRAY_OR_OBJECT;
  }
  if (error != simdjson::SUCCESS) {
    std::string_view reason = simdjson::error_message(error);
    if (error == simdjson::TAPE_ERROR || error == simdjson::INCOMPLETE_ARRAY_OR_OBJECT) {
      reason = "a comma, bracket or brace is missing or left over, or it has a comment or a NaN";
    }
    return fail(Code::kInvalid, "is not valid JSON{}: {}",
                samples.empty() ? "" : fmt::format(" after request {}", samples.size()),
                trim(reason.substr(reason.find(':') + 1)));
  }
  if (samples.empty()) return fail(Code::kInvalid, "holds no request");
  return samples;
}

}  // namespace rateio::load
