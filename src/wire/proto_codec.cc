#include "wire/proto_codec.h"

#include <google/protobuf/json/json.h>

#include <utility>

#include "base/text.h"
#include "wire/inference.pb.h"

namespace rateio::wire {
namespace {

Parameter decode_parameter(const inference::Parameter& value) {
  if (value.has_bool_param()) return value.bool_param();
  if (value.has_uint64_param()) return value.uint64_param();
  if (value.has_string_param()) return std::string_view(value.string_param());
  if (value.has_int64_param() && value.int64_param() >= 0) {
    return static_cast<uint64_t>(value.int64_param());
  }
  return std::monostate();
}

// The list in which elements of type T travel.
template <typename T>
const auto& list_for(const inference::TypedContents& contents) {
  if constexpr (std::is_same_v<T, bool>) {
    return contents.bool_contents();
  } else if constexpr (std::is_same_v<T, float>) {
    return contents.fp32_contents();
  } else if constexpr (std::is_same_v<T, double>) {
    return contents.fp64_contents();
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return contents.int64_contents();
  } else if constexpr (std::is_same_v<T, uint64_t>) {
    return contents.uint64_contents();
  } else if constexpr (std::is_signed_v<T>) {
    return contents.int_contents();
  } else {
    return contents.uint_contents();
  }
}

Result<Buffer> pack_contents(const inference::InferTensor& input, DataType type) {
  if (type == DataType::kBytes) {
    std::string bytes;
    for (const std::string& element : input.contents().bytes_contents())
      append_string(bytes, element);
    return Buffer::adopt(std::move(bytes));
  }
  return visit_element(type, [&]<typename T>(T) -> Result<Buffer> {
    if constexpr (!std::is_arithmetic_v<T>) {
      return fail(Code::kInvalid, "input {}: {} travels only in raw_input_contents",
                  quote(input.name()), to_string(type));
    } else {
      const auto& list = list_for<T>(input.contents());
      Buffer buffer = Buffer::allocate(list.size() * sizeof(T));
      for (int i = 0; i < list.size(); ++i) {
        if (sizeof(T) < sizeof(list[i]) && static_cast<T>(list[i]) != list[i]) {
          return fail(Code::kInvalid, "input {}: element {}, {}, is not a valid {}",
                      quote(input.name()), i, list[i], to_string(type));
        }
        store_element(buffer.data(), i, static_cast<T>(list[i]));
      }
      return buffer;
    }
  });
}

// `raw` is null where the request has typed contents.
Result<Tensor> decode_input(const inference::InferTensor& input, std::string* raw) {
  const DataType type = RATEIO_TRY(input_type(input.name(), input.datatype()));
  if (raw != nullptr && input.contents().ByteSizeLong() > 0) {
    return fail(Code::kInvalid, "input {} has contents although the request has raw_input_contents",
                quote(input.name()));
  }
  Buffer data =
      raw != nullptr ? Buffer::adopt(std::move(*raw)) : RATEIO_TRY(pack_contents(input, type));
  return make_tensor(input.name(), type, {input.shape().begin(), input.shape().end()},
                     std::move(data));
}

}  // namespace

Result<InferRequest> decode_proto_request(inference::ModelInferRequest& message) {
  RATEIO_TRY(check_tensor_count(std::max(message.inputs_size(), message.outputs_size())));
  InferRequest request{.id = message.id()};
  for (const auto& [name, value] : message.parameters()) {
    RATEIO_TRY(set_parameter(request, name, decode_parameter(value)));
  }
  for (const inference::InferTensor& input : message.inputs()) {
    for (const auto& [name, value] : input.parameters()) RATEIO_TRY(refuse_shared_memory(name));
  }
  const int raw_count = message.raw_input_contents_size();
  if (raw_count > 0 && raw_count != message.inputs_size()) {
    return fail(Code::kInvalid, "the request has {} inputs but {} raw_input_contents",
                message.inputs_size(), raw_count);
  }
  for (int i = 0; i < message.inputs_size(); ++i) {
    std::string* raw = raw_count > 0 ? message.mutable_raw_input_contents(i) : nullptr;
    request.inputs.push_back(RATEIO_TRY(decode_input(message.inputs(i), raw)));
  }
  for (const inference::RequestedOutput& wanted : message.outputs()) {
    RequestedOutput& output = request.outputs.emplace_back(wanted.name());
    for (const auto& [name, value] : wanted.parameters()) {
      RATEIO_TRY(set_parameter(output, name, decode_parameter(value)));
    }
  }
  return request;
}

void encode_proto_response(const InferResponse& response, inference::ModelInferResponse& message) {
  message.set_model_name(response.model);
  message.set_model_version(std::to_string(response.version));
  if (!response.id.empty()) message.set_id(response.id);
  for (const auto& [tensor, binary] : response.outputs) {
    inference::InferTensor& output = *message.add_outputs();
    output.set_name(tensor.name);
    output.set_datatype(to_string(tensor.type));
    output.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
    message.add_raw_output_contents(tensor.data.view());
  }
}

std::string to_json(const google::protobuf::Message& message) {
  google::protobuf::json::PrintOptions options;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  RATEIO_CHECK(google::protobuf::json::MessageToJsonString(message, &json, options).ok());
  return json;
}

}  // namespace rateio::wire
