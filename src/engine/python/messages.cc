#include "engine/python/messages.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "backend/python/sources.h"
#include "base/text.h"
#include "config/python.h"
#include "config/triton_config.h"
#include "engine/sandbox/vetting.h"
#include "engine/triton/reshaping.h"
#include "wire/json.h"
#include "wire/json_member.h"
#include "wire/json_response.h"
#include "wire/model_config.pb.h"
#include "wire/proto_codec.h"

namespace rateio::engine::python {
namespace {

using wire::Json;
using wire::member_as;

// By TritonError's codes.
constexpr std::array kCodes{Code::kInternal, Code::kInternal,    Code::kNotFound,
                            Code::kInvalid,  Code::kUnavailable, Code::kUnsupported,
                            Code::kInvalid,  Code::kCancelled};

std::unexpected<Error> malformed() { return fail(Code::kUnavailable, "sent a malformed message"); }

// Null unless it is there, with that type.
std::string as_text(const std::string& bytes) { return is_utf8(bytes) ? bytes : printable(bytes); }

// With what Triton fills in before a model sees it.
std::string config_as_json(const config::Model& model, bool on_card) {
  inference::ModelConfig config;
  if (model.triton) std::ignore = config.ParseFromString(model.triton->message);
  config.set_name(model.name);
  config.set_backend("python");
  config.set_max_batch_size(config.max_batch_size());
  if (config.default_model_filename().empty()) config.set_default_model_filename("model.py");
  if (!config.has_version_policy())
    config.mutable_version_policy()->mutable_latest()->set_num_versions(1);
  config.mutable_optimization();
  if (config.has_dynamic_batching() && config.max_batch_size() > 0 &&
      config.dynamic_batching().preferred_batch_size().empty()) {
    config.mutable_dynamic_batching()->add_preferred_batch_size(config.max_batch_size());
  }
  if (config.instance_group().empty()) config.add_instance_group();
  for (int index = 0; inference::InstanceGroup& group : *config.mutable_instance_group()) {
    if (group.name().empty()) group.set_name(fmt::format("{}_{}", model.name, index));
    if (group.count() == 0) group.set_count(1);
    if (group.kind() == inference::InstanceGroup::KIND_AUTO) {
      group.set_kind(on_card ? inference::InstanceGroup::KIND_GPU
                             : inference::InstanceGroup::KIND_CPU);
    }
    ++index;
  }
  for (const auto& [name, value] : model.python->parameters) {
    (*config.mutable_parameters())[name].set_string_value(value);
  }
  return wire::to_json(config);
}

std::optional<Shape> read_shape(const Json::Array* sizes) {
  if (sizes == nullptr || sizes->size() > kMaxRank) return std::nullopt;
  Shape shape;
  for (const Json& item : *sizes) {
    const auto* size = item.as<int64_t>();
    if (size == nullptr || *size < kDynamic) return std::nullopt;
    shape.push_back(*size);
  }
  return shape;
}

Result<std::vector<TensorSpec>> read_specs(const Json& config, std::string_view kind,
                                           bool batched) {
  const auto* list = member_as<Json::Array>(config, kind);
  if (list == nullptr || list->size() > wire::kMaxTensors) return malformed();
  std::vector<TensorSpec> specs;
  for (const Json& entry : *list) {
    const auto* name = member_as<std::string>(entry, "name");
    const auto* type_name = member_as<std::string>(entry, "data_type");
    const auto* is_optional = member_as<bool>(entry, "optional");
    std::optional<Shape> shape = read_shape(member_as<Json::Array>(entry, "dims"));
    inference::DataType type{};
    if (name == nullptr || name->empty() || type_name == nullptr || !shape ||
        !inference::DataType_Parse(*type_name, &type) || type == inference::TYPE_INVALID) {
      return fail(Code::kInvalid, "its {} {} needs a name, a data_type such as TYPE_FP32, and dims",
                  kind, quote(name != nullptr ? *name : ""));
    }
    if (batched) shape->insert(shape->begin(), kDynamic);
    specs.push_back({.name = *name,
                     .type = static_cast<DataType>(type),
                     .shape = *std::move(shape),
                     .is_optional = is_optional != nullptr && *is_optional});
  }
  return specs;
}

std::optional<Error> read_error(const Json& answer) {
  const auto* message = member_as<std::string>(answer, "error");
  if (message == nullptr) return std::nullopt;
  const auto* code = member_as<int64_t>(answer, "code");
  const bool is_known = code != nullptr && static_cast<uint64_t>(*code) < kCodes.size();
  return Error{is_known ? kCodes[*code] : Code::kInternal, sandbox::tamed(*message)};
}

// Takes their data from the front of `rest`.
Result<backend::Tensors> read_tensors(const Json& answer, Buffer& rest) {
  const auto* list = answer.as<Json::Array>();
  if (list == nullptr) return malformed();
  backend::Tensors tensors;
  for (const Json& entry : *list) {
    const auto* fields = entry.as<Json::Array>();
    if (fields == nullptr || fields->size() != 4) return malformed();
    const auto* name = (*fields)[0].as<std::string>();
    const auto* type = (*fields)[1].as<int64_t>();
    std::optional<Shape> shape = read_shape((*fields)[2].as<Json::Array>());
    const auto* size = (*fields)[3].as<int64_t>();
    if (name == nullptr || type == nullptr || size == nullptr || !shape || *size < 0 ||
        *type < std::to_underlying(DataType::kBool) ||
        *type > std::to_underlying(DataType::kBf16) || sandbox::aligned(*size) > rest.size()) {
      return malformed();
    }
    Result<Tensor> tensor =
        make_tensor(*name, static_cast<DataType>(*type), *std::move(shape), rest.slice(0, *size));
    if (!tensor) return malformed();
    tensors.push_back(*std::move(tensor));
    rest = rest.slice(sandbox::aligned(*size), rest.size() - sandbox::aligned(*size));
  }
  return tensors;
}

// As in Triton, an output may have any type and shape, or be left out, whatever the config says.
backend::Tensors arrange_outputs(backend::Tensors given, std::span<const TensorSpec> specs) {
  backend::Tensors outputs;
  outputs.reserve(specs.size());
  for (const TensorSpec& spec : specs) {
    const auto found = std::ranges::find(given, spec.name, &Tensor::name);
    outputs.push_back(found == given.end() ? Tensor{spec.name, spec.type} : std::move(*found));
  }
  return outputs;
}

const RequestDetails* details_of(const RunOrder& order, size_t member) {
  return member < order.details.size() ? order.details[member].get() : nullptr;
}

void end_list(std::string& json) {
  if (json.back() == ',') json.pop_back();
  json += ']';
}

}  // namespace

std::string write_program(const config::Model& model, const ModelFiles& files,
                          const device::Device& device, uint32_t instance) {
  const config::Python& python = *model.python;
  const bool on_card =
      device.cuda_index && config::options_of(model).preference.cards && !python.fence;
  const std::filesystem::path folder =
      python.folder.empty() ? files.model.parent_path() : python.folder;
  const Json::Object arguments{
      {"model_config", {config_as_json(model, on_card)}},
      {"model_instance_kind", {on_card ? "GPU" : "CPU"}},
      {"model_instance_name", {fmt::format("{}_0_{}", model.name, instance)}},
      {"model_instance_device_id", {std::to_string(on_card ? *device.cuda_index : 0)}},
      {"model_repository", {as_text(folder)}},
      {"model_version", {std::to_string(model.version)}},
      {"model_name", {model.name}},
      {"model_source", {as_text(files.model)}}};
  const Json plan{Json::Object{{"built_in", {python.built_in}}, {"args", {arguments}}}};
  std::string program;
  Json::Object sources;
  for (const auto& [file, text] : backend::python::files()) {
    const std::string name(file.substr(0, file.find('.')));
    if (name == "launch") {
      program = text;
    } else if (name.starts_with("rateio_") || name.starts_with("triton_") ||
               name == python.built_in) {
      // Any other could hide a model's own module of that name.
      sources.emplace_back(name, Json{std::string(text)});
    }
  }
  // Such JSON is Python too.
  return fmt::format("{}\nstart({}, {})\n", program, to_string(Json{std::move(sources)}),
                     to_string(Json{to_string(plan)}));
}

Result<ServedModel> read_greeting(std::string_view head, const config::Model& model,
                                  const std::filesystem::path& interpreter) {
  const Result<Json> config = wire::parse_json(head);
  if (!config) return fail(Code::kInvalid, "its config, as it completed it, is not JSON");
  if (const std::optional<Error> error = read_error(*config)) {
    if (config->find("missing") == nullptr) return fail(Code::kInvalid, "{}", error->message);
    return fail(Code::kInvalid,
                "{}; install it for {}, or set \"python\" to an environment that has it",
                error->message, printable(interpreter.string()));
  }
  const auto* rows = member_as<int64_t>(*config, "max_batch_size");
  if (rows == nullptr || *rows < 0 || std::cmp_greater(*rows, config::kLargestBatch)) {
    return fail(Code::kInvalid, "its max_batch_size must be from 0 to {}", config::kLargestBatch);
  }
  ServedModel served{.signature = {RATEIO_TRY(read_specs(*config, "input", *rows > 0)),
                                   RATEIO_TRY(read_specs(*config, "output", *rows > 0))}};
  if (served.signature.outputs.empty()) {
    return fail(Code::kInvalid,
                "it declares no outputs; list its tensors in a config.pbtxt, or in "
                "auto_complete_config()");
  }
  const auto most = static_cast<uint32_t>(*rows);
  if (most > 0) served.max_request_rows = most;
  if (most <= 1 || config->find("dynamic_batching") == nullptr) {
    served.unbatched_because = most <= 1 ? "its config has no max_batch_size above 1"
                                         : "its config has no dynamic_batching";
  } else if (model.max_batch == 1U) {
    served.unbatched_because = "its max_batch is 1";
  } else {
    served.max_batch = std::min(most, model.max_batch.value_or(most));
  }
  for (const Json& input : *member_as<Json::Array>(*config, "input")) {
    const auto* is_ragged = member_as<bool>(input, "allow_ragged_batch");
    if (is_ragged != nullptr && *is_ragged)
      served.ragged_inputs.push_back(*member_as<std::string>(input, "name"));
  }
  served.instances = model.instances.value_or(1);
  return served;
}

sandbox::Encoded encode_run(const RunOrder& order, const config::Reshapes& reshapes) {
  static const RequestDetails none;
  sandbox::Encoded encoded{.head = "["};
  std::string& json = encoded.head;
  for (size_t member = 0; member < order.inputs.size(); ++member) {
    const RequestDetails* given = details_of(order, member);
    const RequestDetails& details = given != nullptr ? *given : none;
    json += '[';
    wire::append_json_string(json, details.id);
    fmt::format_to(std::back_inserter(json), ",{{{}}},{},[", details.parameters,
                   details.timeout / std::chrono::microseconds(1));
    for (const std::string& name : details.outputs) {
      wire::append_json_string(json, name);
      json += ',';
    }
    end_list(json);
    json += ",[";
    for (const Tensor& input : reshape_inputs(reshapes, *order.inputs[member])) {
      json += '[';
      wire::append_json_string(json, input.name);
      fmt::format_to(std::back_inserter(json), ",{},[{}],{}],", std::to_underlying(input.type),
                     fmt::join(input.shape, ","), input.data.size());
      encoded.tensors.push_back(input.data);
      encoded.size += sandbox::aligned(input.data.size());
    }
    end_list(json);
    json += "],";
  }
  end_list(json);
  return encoded;
}

Result<> read_answer(std::string_view head, const Buffer& tensors, const RunOrder& order,
                     std::span<const TensorSpec> outputs, const config::Reshapes& reshapes,
                     RunReport& report) {
  const Result<Json> answer = wire::parse_json(head);
  if (!answer) return malformed();
  if (std::optional<Error> error = read_error(*answer)) {
    report.outputs = std::unexpected(*std::move(error));
    return {};
  }
  const auto* members = answer->as<Json::Array>();
  if (members == nullptr || members->size() != order.inputs.size()) return malformed();
  std::vector<backend::Tensors> answers(members->size());
  std::vector<std::optional<Error>> refusals;
  Buffer rest = tensors;
  for (size_t member = 0; member < answers.size(); ++member) {
    std::optional<Error> error = read_error((*members)[member]);
    if (!error) {
      Result<backend::Tensors> given =
          reshape_outputs(reshapes, RATEIO_TRY(read_tensors((*members)[member], rest)));
      if (given) {
        answers[member] = arrange_outputs(*std::move(given), outputs);
        continue;
      }
      error = std::move(given).error();
    }
    refusals.resize(answers.size());
    refusals[member] = std::move(error);
  }
  report.outputs = std::move(answers);
  report.refusals = std::move(refusals);
  return {};
}

}  // namespace rateio::engine::python
