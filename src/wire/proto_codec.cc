#include "wire/proto_codec.h"

#include <absl/log/globals.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/json/json.h>
#include <google/protobuf/wire_format_lite.h>

#include <utility>

#include "base/text.h"
#include "wire/inference.pb.h"

namespace rateio::wire {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;
using inference::ModelInferRequest;
using InputTensor = ModelInferRequest::InferInputTensor;

Parameter decode_parameter(const inference::InferParameter& value) {
  if (value.has_bool_param()) return value.bool_param();
  if (value.has_uint64_param()) return value.uint64_param();
  if (value.has_string_param()) return std::string_view(value.string_param());
  if (value.has_int64_param() && value.int64_param() >= 0) {
    return static_cast<uint64_t>(value.int64_param());
  }
  if (value.has_int64_param()) return value.int64_param();
  if (value.has_double_param()) return value.double_param();
  return std::monostate();
}

// The list in which elements of type T travel.
template <typename T>
const auto& list_for(const inference::InferTensorContents& contents) {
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

Result<Buffer> pack_contents(const InputTensor& input, DataType type) {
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
Result<Tensor> decode_input(const InputTensor& input, const Buffer* raw) {
  const DataType type = RATEIO_TRY(input_type(input.name(), input.datatype()));
  if (raw != nullptr && input.contents().ByteSizeLong() > 0) {
    return fail(Code::kInvalid, "input {} has contents although the request has raw_input_contents",
                quote(input.name()));
  }
  Buffer data = raw != nullptr ? *raw : RATEIO_TRY(pack_contents(input, type));
  return make_tensor(input.name(), type, {input.shape().begin(), input.shape().end()},
                     std::move(data));
}

// An entry of two bytes becomes an object of fifty or more, so count them before protobuf
// allocates.
constexpr int64_t kMostEntries = 1 << 20;

uint32_t delimited(int field) {
  return WireFormatLite::MakeTag(field, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
}

// Skips a field of a request, and adds it and those of its tensors to `entries`. Inputs and their
// contents have the same field number.
bool skip_field(CodedInputStream& in, uint32_t tag, int depth, int64_t& entries) {
  static_assert(int{ModelInferRequest::kInputsFieldNumber} == InputTensor::kContentsFieldNumber);
  if (++entries > kMostEntries) return false;
  const bool is_nested = (depth < 2 && tag == delimited(ModelInferRequest::kInputsFieldNumber)) ||
                         (depth == 0 && tag == delimited(ModelInferRequest::kOutputsFieldNumber));
  if (!is_nested) return WireFormatLite::SkipField(&in, tag);
  int size = 0;
  if (!in.ReadVarintSizeAsInt(&size)) return false;
  const CodedInputStream::Limit outer = in.PushLimit(size);
  while (in.BytesUntilLimit() > 0) {
    if (!skip_field(in, in.ReadTag(), depth + 1, entries)) return false;
  }
  in.PopLimit(outer);
  return true;
}

// Protobuf would copy the raw contents, so this takes them out and has it parse what lies between.
Result<std::vector<Buffer>> parse(const Buffer& bytes, ModelInferRequest& message) {
  const auto broken = [] {
    return fail(Code::kInvalid, "the message is not a valid ModelInferRequest");
  };
  CodedInputStream in(reinterpret_cast<const uint8_t*>(bytes.data()),
                      static_cast<int>(bytes.size()));
  std::vector<Buffer> raw;
  size_t parsed = 0;
  int64_t entries = 0;
  for (size_t fields = 0; std::cmp_less(in.CurrentPosition(), bytes.size()); ++fields) {
    // Inputs, their contents, outputs and parameters: refuse a flood before it is allocated.
    RATEIO_TRY(check_tensor_count(fields / 4));
    const size_t start = in.CurrentPosition();
    const uint32_t tag = in.ReadTag();
    if (tag != delimited(ModelInferRequest::kRawInputContentsFieldNumber)) {
      if (skip_field(in, tag, 0, entries)) continue;
      if (entries <= kMostEntries) return broken();
      return fail(Code::kInvalid,
                  "the message has more than {} fields; send its data as raw_input_contents",
                  kMostEntries);
    }
    int size = 0;
    if (!in.ReadVarintSizeAsInt(&size) || !in.Skip(size) ||
        !message.MergeFromString(bytes.view().substr(parsed, start - parsed))) {
      return broken();
    }
    parsed = in.CurrentPosition();
    raw.push_back(bytes.slice(parsed - size, size));
  }
  if (!message.MergeFromString(bytes.view().substr(parsed))) return broken();
  return raw;
}

Result<InferRequest> decode(const ModelInferRequest& message, const std::vector<Buffer>& raw) {
  RATEIO_TRY(check_tensor_count(std::max(message.inputs_size(), message.outputs_size())));
  InferRequest request;
  RATEIO_TRY(set_id(request, message.id()));
  for (const auto& [name, value] : message.parameters()) {
    RATEIO_TRY(set_parameter(request, name, decode_parameter(value)));
  }
  for (const InputTensor& input : message.inputs()) {
    for (const auto& [name, value] : input.parameters()) RATEIO_TRY(refuse_shared_memory(name));
  }
  if (!raw.empty() && std::cmp_not_equal(raw.size(), message.inputs_size())) {
    return fail(Code::kInvalid, "the request has {} inputs but {} raw_input_contents",
                message.inputs_size(), raw.size());
  }
  for (int i = 0; i < message.inputs_size(); ++i) {
    request.inputs.push_back(
        RATEIO_TRY(decode_input(message.inputs(i), raw.empty() ? nullptr : &raw[i])));
  }
  for (const auto& wanted : message.outputs()) {
    RequestedOutput& output = request.outputs.emplace_back(wanted.name());
    for (const auto& [name, value] : wanted.parameters()) {
      RATEIO_TRY(set_parameter(output, name, decode_parameter(value)));
    }
  }
  return request;
}

// What goes before a field of this many bytes.
Buffer label_of(int field, size_t size) {
  const Buffer label = Buffer::allocate(16);
  auto* start = reinterpret_cast<uint8_t*>(label.data());
  uint8_t* end = WireFormatLite::WriteUInt32NoTagToArray(delimited(field), start);
  end = WireFormatLite::WriteUInt64NoTagToArray(size, end);
  return label.slice(0, end - start);
}

}  // namespace

Result<ProtoRequest> decode_proto_request(const Buffer& bytes) {
  ModelInferRequest message;
  const std::vector<Buffer> raw = RATEIO_TRY(parse(bytes, message));
  return ProtoRequest{message.model_name(), message.model_version(), decode(message, raw)};
}

std::vector<Buffer> encode_proto_response(const InferResponse& response) {
  inference::ModelInferResponse message;
  message.set_model_name(response.model);
  message.set_model_version(std::to_string(response.version));
  if (!response.id.empty()) message.set_id(response.id);
  std::vector<Buffer> parts(1);
  parts.reserve(2 + 2 * response.outputs.size());
  for (const auto& [tensor, binary] : response.outputs) {
    auto& output = *message.add_outputs();
    output.set_name(tensor.name);
    output.set_datatype(to_string(tensor.type));
    output.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());

    // Fields may follow a message in any number, so each output is a tag, a length and its data.
    parts.push_back(
        label_of(inference::ModelInferResponse::kRawOutputContentsFieldNumber, tensor.data.size()));
    parts.push_back(tensor.data);
  }
  parts.front() = Buffer::adopt(message.SerializeAsString());
  return parts;
}

std::string find_request_id(const Buffer& bytes) {
  CodedInputStream in(reinterpret_cast<const uint8_t*>(bytes.data()),
                      static_cast<int>(bytes.size()));
  for (size_t fields = 0; fields < 4 * kMaxTensors; ++fields) {
    const uint32_t tag = in.ReadTag();
    if (tag != delimited(ModelInferRequest::kIdFieldNumber)) {
      if (WireFormatLite::SkipField(&in, tag)) continue;
      break;
    }
    std::string id;
    return WireFormatLite::ReadBytes(&in, &id) && id.size() <= kLongestId && is_utf8(id) ? id : "";
  }
  return "";
}

std::vector<Buffer> encode_stream_element(std::span<const Buffer> response) {
  // Clients that were written for models with many answers wait for it.
  static const Buffer& is_final = *new Buffer([] {
    inference::ModelInferResponse message;
    (*message.mutable_parameters())["triton_final_response"].set_bool_param(true);
    return Buffer::adopt(message.SerializeAsString());
  }());
  size_t size = is_final.size();
  for (const Buffer& part : response) size += part.size();
  std::vector parts{label_of(inference::ModelStreamInferResponse::kInferResponseFieldNumber, size),
                    is_final};
  parts.insert(parts.end(), response.begin(), response.end());
  return parts;
}

std::vector<Buffer> encode_stream_error(std::string_view message, std::string_view id) {
  inference::ModelStreamInferResponse element;
  element.set_error_message(message);
  element.mutable_infer_response()->set_id(id);
  return {Buffer::adopt(element.SerializeAsString())};
}

void silence_protobuf() { absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal); }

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
