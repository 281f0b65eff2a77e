#include "api/upstream/translation.h"

#include <google/protobuf/json/json.h>

#include <cmath>

#include "api/upstream/members.h"
#include "wire/inference.pb.h"
#include "wire/json.h"
#include "wire/json_request.h"
#include "wire/proto_codec.h"

namespace rateio::api::upstream {
namespace {

using ParameterMap = google::protobuf::Map<std::string, inference::InferParameter>;

wire::Json json_of_parameter(const inference::InferParameter& value) {
  if (value.has_bool_param()) return {value.bool_param()};
  if (value.has_string_param()) return {value.string_param()};
  if (value.has_int64_param()) return {value.int64_param()};
  if (value.has_uint64_param()) {
    return {static_cast<int64_t>(std::min<uint64_t>(value.uint64_param(), INT64_MAX))};
  }
  if (value.has_double_param() && std::isfinite(value.double_param()))
    return {value.double_param()};
  return {};
}

// `own` says how tensors travel, which is not the client's to say.
wire::Json json_of_parameters(const ParameterMap& parameters, wire::Json::Object own) {
  for (const auto& [name, value] : parameters) {
    wire::Json json = json_of_parameter(value);
    if (!name.starts_with("binary_data") && !json.is_null())
      own.emplace_back(name, std::move(json));
  }
  return {std::move(own)};
}

void read_parameters(std::string_view text, ParameterMap& parameters) {
  const wire::Json json = wire::parse_json(text).value_or(wire::Json());
  if (json.as<wire::Json::Object>() == nullptr) return;
  for (const auto& [name, value] : *json.as<wire::Json::Object>()) {
    if (const auto* flag = value.as<bool>()) parameters[name].set_bool_param(*flag);
    if (const auto* whole = value.as<int64_t>()) parameters[name].set_int64_param(*whole);
    if (const auto* real = value.as<double>()) parameters[name].set_double_param(*real);
    if (const auto* word = value.as<std::string>()) parameters[name].set_string_param(*word);
  }
}

}  // namespace

Result<std::string> json_of_request(const Buffer& message, const wire::InferRequest& decoded) {
  using wire::Json;
  inference::ModelInferRequest request;
  if (!request.ParseFromString(message.view()) ||
      std::cmp_not_equal(request.inputs_size(), decoded.inputs.size())) {
    return fail(Code::kInvalid, "the message is not a valid ModelInferRequest");
  }
  Json::Array inputs;
  for (const auto& input : request.inputs()) {
    Json::Array shape;
    for (const int64_t dimension : input.shape()) shape.push_back({dimension});
    const Json size{static_cast<int64_t>(decoded.inputs[inputs.size()].data.size())};
    inputs.push_back({Json::Object{
        {"name", {input.name()}},
        {"datatype", {input.datatype()}},
        {"shape", {std::move(shape)}},
        {"parameters", json_of_parameters(input.parameters(), {{"binary_data_size", size}})}}});
  }
  Json::Array outputs;
  for (const auto& output : request.outputs()) {
    outputs.push_back({Json::Object{
        {"name", {output.name()}},
        {"parameters", json_of_parameters(output.parameters(), {{"binary_data", {true}}})}}});
  }
  Json::Object all{
      {"inputs", {std::move(inputs)}},
      {"parameters", json_of_parameters(request.parameters(), {{"binary_data_output", {true}}})}};
  if (!outputs.empty()) all.emplace_back("outputs", Json{std::move(outputs)});
  if (!request.id().empty()) all.emplace_back("id", Json{request.id()});
  return wire::to_string({std::move(all)});
}

Result<std::vector<Buffer>> proto_of_response(std::string_view json, std::string_view binary,
                                              wire::InferResponse response) {
  // A response's outputs are written just as a request's inputs are.
  const Members members = Members::of(json).value_or(Members());
  const std::string head = R"({"inputs":)" + std::string(members["outputs"]) + "}";
  const Buffer body = Buffer::allocate(head.size() + binary.size());
  std::ranges::copy(binary, std::ranges::copy(head, body.data()).out);
  Result<wire::InferRequest> read = wire::decode_json_request(body, head.size());
  if (!read) return fail(Code::kInternal, "the upstream server's answer has no valid outputs");
  for (Tensor& tensor : read->inputs) response.outputs.push_back({std::move(tensor)});
  std::vector<Buffer> parts = wire::encode_proto_response(response);
  if (members["parameters"] != "null") {
    // Messages that follow each other are read as one.
    inference::ModelInferResponse more;
    read_parameters(members["parameters"], *more.mutable_parameters());
    parts.push_back(Buffer::adopt(more.SerializeAsString()));
  }
  return parts;
}

Result<std::string> proto_of_description(std::string_view json, bool is_config) {
  inference::ModelConfigResponse config;
  inference::ModelMetadataResponse metadata;
  google::protobuf::Message* message = &metadata;
  if (is_config) message = config.mutable_config();
  google::protobuf::json::ParseOptions options;
  options.ignore_unknown_fields = true;
  if (!google::protobuf::json::JsonStringToMessage(json, message, options).ok()) {
    return fail(Code::kInternal, "the upstream server's description of the model is not valid");
  }
  return is_config ? config.SerializeAsString() : metadata.SerializeAsString();
}

}  // namespace rateio::api::upstream
