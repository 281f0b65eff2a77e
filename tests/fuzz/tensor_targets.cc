// JSON, and KServe's messages from clients, from upstreams and from the user's files.
#include "api/kserve/classification.h"
#include "api/kserve/grpc_handler.h"
#include "api/kserve/reflection.h"
#include "api/upstream/translation.h"
#include "base/text.h"
#include "engine/served_model.h"
#include "load/openai_requests.h"
#include "load/samples.h"
#include "target.h"
#include "wire/client_codec.h"
#include "wire/json_request.h"
#include "wire/json_response.h"
#include "wire/proto_codec.h"
#include "wire/raw_request.h"

namespace rateio::fuzz {
namespace {

Result<> json_tree(std::string_view input) {
  const std::string text = to_string(RATEIO_TRY(wire::parse_json(input)));
  RATEIO_CHECK(to_string(sure(wire::parse_json(text))) == text);
  return {};
}

Result<> grpc_timeout(std::string_view input) {
  const Duration timeout = RATEIO_TRY(api::kserve::parse_timeout(input));
  RATEIO_CHECK(timeout >= Duration::zero() && timeout <= kLongestDuration);
  return {};
}

bool are_same(std::span<const Tensor> a, std::span<const Tensor> b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) {
    return x.name == y.name && x.type == y.type && x.shape == y.shape &&
           x.data.view() == y.data.view();
  });
}

wire::InferRequest read_back(const wire::JsonRequest& sent) {
  return sure(wire::decode_json_request(Buffer::copy_of(sent.body), sent.json_size));
}

// Every encoding gives the same tensors back. JSON's own does after once, since it has one NaN.
void check_round_trips(const wire::InferRequest& request) {
  RATEIO_CHECK(are_same(request.inputs,
                        read_back(sure(wire::encode_json_request(request, {}, true))).inputs));
  const Buffer message = Buffer::adopt(wire::encode_proto_request({"m"}, request, {}));
  RATEIO_CHECK(
      are_same(request.inputs, sure(sure(wire::decode_proto_request(message)).request).inputs));
  if (const auto text = wire::encode_json_request(request, {}, false); passes(text)) {
    RATEIO_CHECK(sure(wire::encode_json_request(read_back(*text), {}, false)).body == text->body);
  }
}

// As if a model had given its inputs back.
void use(const wire::InferRequest& request) {
  sure(wire::parse_json("{" + request.parameters + "}"));
  engine::ServedModel model{.max_batch = 8};
  wire::InferResponse response{"m", 1, request.id};
  const uint64_t classes = request.outputs.empty() ? 0 : request.outputs.front().classes;
  for (const Tensor& input : request.inputs) {
    check_tensor(input);
    const TensorSpec spec{input.name, input.type, Shape(input.shape.size(), kDynamic)};
    model.signature.inputs.push_back(spec);
    response.outputs.push_back({input, request.binary_outputs});
    if (classes == 0 || !passes(api::kserve::check_classifiable(spec))) continue;
    const auto top = api::kserve::classify(input, classes, input.shape.size() > 1, {});
    if (passes(top)) check_tensor(*top);
  }
  check_round_trips(request);
  passes(wire::encode_json_response(response));
  wire::encode_proto_response(response);
  backend::Tensors inputs = request.inputs;
  if (passes(engine::arrange_inputs(model, inputs))) engine::describe_step({}, model, inputs);
}

// The JSON, and its binary tensors.
Result<> kserve_json(std::string_view input) {
  const auto [json, binary] = parts<2>(input);
  const Buffer body = Buffer::copy_of(std::string(json).append(binary));
  use(RATEIO_TRY(wire::decode_json_request(body, json.size())));
  return {};
}

Result<> kserve_grpc(std::string_view input) {
  const Buffer message = Buffer::copy_of(input);
  RATEIO_CHECK(is_utf8(wire::find_request_id(message)));
  const wire::InferRequest request =
      RATEIO_TRY(RATEIO_TRY(wire::decode_proto_request(message)).request);
  use(request);
  sure(wire::parse_json(RATEIO_TRY(api::upstream::json_of_request(message, request))));
  return {};
}

Result<> grpc_reflection(std::string_view input) {
  RATEIO_CHECK(!RATEIO_TRY(api::kserve::reflect(input)).empty());
  return {};
}

// The JSON, and its binary tensors.
Result<> kserve_reply(std::string_view input) {
  const auto [json, binary] = parts<2>(input);
  const bool is_config = passes(api::upstream::proto_of_description(json, true));
  const auto metadata = api::upstream::proto_of_description(json, false);
  if (passes(metadata)) passes(wire::decode_proto_metadata(*metadata));
  if (passes(api::upstream::proto_of_response(json, binary, {"m"})) || is_config) return {};
  return fail(Code::kInvalid, "it is no reply");
}

// A model's metadata, and a body that is only the bytes of its input.
Result<> raw_tensor(std::string_view input) {
  const auto [metadata, body] = parts<2>(input);
  const Signature signature{RATEIO_TRY(wire::decode_json_metadata(metadata))};
  use(RATEIO_TRY(wire::decode_raw_request(Buffer::copy_of(body), signature, body.size() % 8 == 0)));
  return {};
}

// A model's metadata, and the file of `rateio load --inputs`.
Result<> load_inputs(std::string_view input) {
  const auto [metadata, file] = parts<2>(input);
  const load::Stream stream{
      .inputs = {.file = "inputs.json", .file_text = std::make_shared<std::string>(file)}};
  if (const Result<load::Bodies> bodies = load::parse_bodies(stream); passes(bodies)) {
    for (const std::string& members : bodies->members) {
      sure(wire::parse_json("{" + members + R"("model":"m"})"));
    }
    return {};
  }
  const std::vector<TensorSpec> model = RATEIO_TRY(wire::decode_json_metadata(metadata));
  for (const wire::InferRequest& request : RATEIO_TRY(load::parse_samples(model, file))) {
    std::ranges::for_each(request.inputs, check_tensor);
  }
  return {};
}

}  // namespace

std::vector<Target> tensor_targets() {
  return {{"json", json_tree},
          {"kserve_json", kserve_json},
          {"kserve_grpc", kserve_grpc},
          {"grpc_reflection", grpc_reflection},
          {"grpc_timeout", grpc_timeout},
          {"kserve_reply", kserve_reply},
          {"raw_tensor", raw_tensor},
          {"load_inputs", load_inputs}};
}

}  // namespace rateio::fuzz
