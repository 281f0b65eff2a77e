#include "wire/client_codec.h"

#include <fmt/format.h>
#include <google/protobuf/json/json.h>

#include "base/text.h"
#include "wire/inference.pb.h"
#include "wire/json_response.h"

namespace rateio::wire {
namespace {

bool parse_json(std::string_view json, google::protobuf::Message& message) {
  google::protobuf::json::ParseOptions options;
  options.ignore_unknown_fields = true;
  return google::protobuf::json::JsonStringToMessage(json, &message, options).ok();
}

Result<std::vector<TensorSpec>> inputs_of(const inference::ModelMetadataResponse& metadata) {
  std::vector<TensorSpec> inputs;
  for (const auto& input : metadata.inputs()) {
    inputs.push_back({.name = input.name(),
                      .type = RATEIO_TRY(input_type(input.name(), input.datatype())),
                      .shape = {input.shape().begin(), input.shape().end()}});
  }
  return inputs;
}

void append_parameters(std::string& json, const RequestParameters& parameters) {
  for (const auto& [name, value] : parameters) {
    if (json.back() != '{') json += ',';
    append_json_string(json, name);
    json += ':';
    std::visit(
        [&]<typename T>(const T& typed) {
          if constexpr (std::is_same_v<T, std::string>) {
            append_json_string(json, typed);
          } else {
            json += fmt::format("{}", typed);
          }
        },
        value);
  }
}

}  // namespace

Result<JsonRequest> encode_json_request(const InferRequest& request,
                                        const RequestParameters& parameters, bool binary) {
  std::string json = R"({"inputs":[)";
  for (const Tensor& input : request.inputs) {
    if (json.back() != '[') json += ',';
    RATEIO_TRY(append_json_tensor(json, input, binary));
  }
  json += ']';
  if (!request.outputs.empty()) {
    json += R"(,"outputs":[)";
    for (const RequestedOutput& output : request.outputs) {
      json += json.back() == '[' ? R"({"name":)" : R"(,{"name":)";
      append_json_string(json, output.name);
      json += binary ? R"(,"parameters":{"binary_data":true}})" : "}";
    }
    json += ']';
  }
  if (binary || !parameters.empty()) {
    RequestParameters all = parameters;
    if (binary) all.emplace("binary_data_output", true);
    json += R"(,"parameters":{)";
    append_parameters(json, all);
    json += '}';
  }
  json += '}';
  const size_t json_size = json.size();
  if (binary) {
    for (const Tensor& input : request.inputs) json += input.data.view();
  }
  return JsonRequest{std::move(json), json_size};
}

std::string encode_proto_request(const ModelName& model, const InferRequest& request,
                                 const RequestParameters& parameters) {
  inference::ModelInferRequest message;
  message.set_model_name(model.name);
  message.set_model_version(model.version);
  for (const auto& [name, value] : parameters) {
    inference::InferParameter& parameter = (*message.mutable_parameters())[name];
    if (const auto* flag = std::get_if<bool>(&value)) parameter.set_bool_param(*flag);
    if (const auto* whole = std::get_if<int64_t>(&value)) parameter.set_int64_param(*whole);
    if (const auto* real = std::get_if<double>(&value)) parameter.set_double_param(*real);
    if (const auto* text = std::get_if<std::string>(&value)) parameter.set_string_param(*text);
  }
  for (const Tensor& input : request.inputs) {
    auto& tensor = *message.add_inputs();
    tensor.set_name(input.name);
    tensor.set_datatype(to_string(input.type));
    tensor.mutable_shape()->Add(input.shape.begin(), input.shape.end());
    message.add_raw_input_contents(input.data.view());
  }
  for (const RequestedOutput& output : request.outputs)
    message.add_outputs()->set_name(output.name);
  return message.SerializeAsString();
}

std::string encode_proto_metadata_request(const ModelName& model) {
  inference::ModelMetadataRequest selector;
  selector.set_name(model.name);
  selector.set_version(model.version);
  return selector.SerializeAsString();
}

Result<std::vector<TensorSpec>> decode_json_metadata(std::string_view json) {
  inference::ModelMetadataResponse metadata;
  if (!parse_json(json, metadata)) {
    return fail(Code::kInvalid, "the reply is not a KServe v2 model's metadata: {}", quote(json));
  }
  return inputs_of(metadata);
}

Result<std::vector<TensorSpec>> decode_proto_metadata(std::string_view bytes) {
  inference::ModelMetadataResponse metadata;
  if (!metadata.ParseFromString(bytes)) {
    return fail(Code::kInvalid, "the reply is not a KServe v2 model's metadata");
  }
  return inputs_of(metadata);
}

}  // namespace rateio::wire
