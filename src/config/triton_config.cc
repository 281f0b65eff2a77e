#include "config/triton_config.h"

#include <fmt/format.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <limits>
#include <ranges>
#include <set>

#include "base/text.h"
#include "config/ensemble.h"
#include "config/names.h"
#include "config/python.h"
#include "config/triton_place.h"
#include "wire/model_config.pb.h"

namespace rateio::config {
namespace {

namespace pb = google::protobuf;
using inference::ModelConfig;
using Locations = pb::TextFormat::ParseInfoTree;

constexpr int kDeepestMessage = 32;

struct FirstError final : pb::io::ErrorCollector {
  void RecordError(int at, int /*column*/, absl::string_view what) override {
    if (!message.empty()) return;
    line = std::max(at, 0) + 1;
    message = what;
  }

  int line = 1;
  std::string message;
};

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (const auto piece : std::views::split(text, separator)) pieces.emplace_back(piece);
  return pieces;
}

// Protobuf says `Message type "T" has no field named "W".` or `Unknown enumeration value of "W" for
// field "F".`, and places both at the token after W, which is often on a later line.
std::string explain(const FirstError& error, std::string_view text, std::string_view file) {
  const std::vector<std::string_view> parts = split(error.message, '"');
  std::string_view word;
  std::string why = printable(error.message.substr(0, 300));
  std::vector<std::string_view> known;
  if (parts.size() == 5 && parts[2] == " has no field named ") {
    word = parts[3];
    why = "unknown field " + quote(word);
    const pb::Descriptor* type =
        ModelConfig::descriptor()->file()->pool()->FindMessageTypeByName(parts[1]);
    for (int i = 0; type && i < type->field_count(); ++i) known.push_back(type->field(i)->name());
  } else if (parts.size() == 5 && parts[0] == "Unknown enumeration value of ") {
    word = parts[1];
    why = fmt::format("{}: unknown value {}", parts[3], quote(word));
    const pb::EnumDescriptor* values = nullptr;
    if (parts[3] == "data_type") values = inference::DataType_descriptor();
    if (parts[3] == "format") values = inference::ModelInput::Layout_descriptor();
    if (parts[3] == "kind") values = inference::InstanceGroup::Kind_descriptor();
    for (int i = 0; values && i < values->value_count(); ++i) {
      const std::string_view name = values->value(i)->name();
      if (name != "TYPE_INVALID") known.push_back(name);
    }
  }
  const std::vector<std::string_view> lines = split(text, '\n');
  size_t line = std::min<size_t>(error.line, lines.size());
  while (line > 1 && !lines[line - 1].contains(word)) --line;
  return fmt::format("{}:{}: {}{}", file, std::max<size_t>(line, 1), why, suggestion(word, known));
}

// A file that contradicts itself is refused as in Triton, even over settings with no effect here.
Result<> check_priorities(const inference::DynamicBatching& batching, const Place& top) {
  const auto refuse = [&](std::string_view why) { return top.refuse("dynamic_batching", why); };
  const uint64_t levels = batching.priority_levels();
  const auto outside = [&](uint64_t level) { return levels > 0 && (level < 1 || level > levels); };
  const auto delays = [](const inference::DynamicBatching::Queue& queue) {
    return queue.timeout_action() == inference::DynamicBatching::Queue::DELAY &&
           queue.default_timeout_microseconds() > 0;
  };
  if (outside(batching.default_priority_level())) {
    return refuse(fmt::format("default_priority_level must be from 1 to {}", levels));
  }
  bool reorders = levels > 1 || delays(batching.default_queue_policy());
  for (const auto& [level, queue] : batching.priority_queue_policy()) {
    if (outside(level)) {
      return refuse(fmt::format("each priority_queue_policy key must be from 1 to {}", levels));
    }
    reorders = reorders || delays(queue);
  }
  if (reorders && batching.preserve_ordering()) {
    return refuse("preserve_ordering rules out priority_levels and a timeout_action of DELAY");
  }
  return {};
}

bool is_ensemble(const ModelConfig& message) {
  return message.has_ensemble_scheduling() || message.platform() == "ensemble";
}

Result<> check_supported(const ModelConfig& message, const Place& top) {
  const bool is_onnx = !is_ensemble(message) && message.backend() != "python";
  const auto refuse_runtime = [&](const char* field, std::string_view given, const char* wanted) {
    return top.refuse(field,
                      fmt::format("this version serves only \"{}\", not {}", wanted, quote(given)));
  };
  if (is_onnx && !message.backend().empty() && message.backend() != "onnxruntime") {
    return refuse_runtime("backend", message.backend(), "onnxruntime");
  }
  if (is_onnx && !message.platform().empty() && message.platform() != "onnxruntime_onnx") {
    return refuse_runtime("platform", message.platform(), "onnxruntime_onnx");
  }
  if (message.has_sequence_batching()) {
    return top.refuse("sequence_batching", "this version does not serve stateful sequences");
  }
  if (message.batch_input_size() > 0 || message.batch_output_size() > 0) {
    return top.refuse(message.batch_input_size() > 0 ? "batch_input" : "batch_output",
                      "this version does not form ragged batches");
  }
  if (message.model_transaction_policy().decoupled()) {
    return top.refuse("model_transaction_policy", "this version does not serve decoupled models");
  }
  return {};
}

template <typename Tensor>
Result<TensorSpec> read_tensor(const Tensor& tensor, bool batched, const Place& place) {
  if (tensor.name().empty()) return place.refuse("name", "every input and output needs one");
  const auto refuse = [&](std::string_view field, std::string_view why) {
    return place.refuse(field, fmt::format("tensor {} {}", quote(tensor.name()), why));
  };
  if (tensor.has_reshape()) {
    return refuse("reshape",
                  "is reshaped, which this version does not do; give the model's own dims");
  }
  if (tensor.data_type() == inference::TYPE_INVALID ||
      !inference::DataType_IsValid(tensor.data_type())) {
    return refuse("data_type", "needs a type, such as TYPE_FP32");
  }
  TensorSpec spec{.name = tensor.name(), .type = static_cast<DataType>(tensor.data_type())};
  if (batched) spec.shape.push_back(kDynamic);
  for (const int64_t size : tensor.dims()) {
    if (size < 1 && size != kDynamic) {
      return refuse("dims",
                    fmt::format("has a size of {}; each is 1 or more, or -1 for any", size));
    }
    spec.shape.push_back(size);
  }
  if (spec.shape.size() > kMaxRank) {
    return refuse("dims", fmt::format("has more than the limit of {} dimensions", kMaxRank));
  }
  return spec;
}

template <typename Tensor>
Result<std::vector<TensorSpec>> read_tensors(const pb::RepeatedPtrField<Tensor>& tensors,
                                             std::string_view list, bool batched,
                                             const Place& top) {
  std::vector<TensorSpec> specs;
  std::set<std::string_view> names;
  for (int i = 0; i < tensors.size(); ++i) {
    const Place place = top.inside(list, i);
    specs.push_back(RATEIO_TRY(read_tensor(tensors[i], batched, place)));
    if (!names.insert(tensors[i].name()).second) {
      return place.refuse("name", fmt::format("{} {} is listed twice", list, quote(specs[i].name)));
    }
  }
  return specs;
}

Result<VersionPolicy> read_versions(const inference::VersionPolicy& policy, const Place& top) {
  VersionPolicy versions;
  if (policy.has_all()) versions.latest = std::numeric_limits<size_t>::max();
  if (policy.has_latest()) versions.latest = policy.latest().num_versions();
  const std::set<int64_t> listed(policy.specific().versions().begin(),
                                 policy.specific().versions().end());
  versions.specific.assign(listed.begin(), listed.end());
  if (versions.latest == 0 || (policy.has_specific() && (listed.empty() || *listed.begin() < 1))) {
    return top.refuse("version_policy", "must select at least one version, each 1 or higher");
  }
  return versions;
}

Result<> interpret(const ModelConfig& message, const std::filesystem::path& folder,
                   const Place& top, TritonFile& file) {
  const std::string model = folder.filename();
  // First, so that a model which fails does so under its own version numbers.
  file.versions = RATEIO_TRY(read_versions(message.version_policy(), top));
  if (!message.name().empty() && message.name() != model) {
    return top.refuse("name", fmt::format("{} differs from the name of its folder, {}",
                                          quote(message.name()), quote(model)));
  }
  RATEIO_TRY(check_priorities(message.dynamic_batching(), top));
  if (message.dynamic_batching().priority_levels() > 0) {
    file.default_priority = static_cast<uint32_t>(
        std::min<uint64_t>(message.dynamic_batching().default_priority_level(), UINT32_MAX));
  }
  RATEIO_TRY(check_supported(message, top));
  if (message.backend() == "python") file.model_file = "model.py";
  if (const std::string& name = message.default_model_filename(); !name.empty()) {
    if (name.starts_with('/') || name.contains('\0') ||
        std::ranges::contains(split(name, '/'), "..")) {
      return top.refuse("default_model_filename", "must name a file inside the version's folder");
    }
    file.model_file = name;
  }
  const int rows = message.max_batch_size();
  if (rows < 0 || std::cmp_greater(rows, kLargestBatch)) {
    return top.refuse("max_batch_size",
                      fmt::format("must be from 0 to {}, not {}", kLargestBatch, rows));
  }
  if (message.has_max_batch_size() || message.input_size() > 0 || message.output_size() > 0) {
    file.config.max_batch_size = rows;
  }
  Signature& signature = file.config.signature;
  signature.inputs = RATEIO_TRY(read_tensors(message.input(), "input", rows > 0, top));
  signature.outputs = RATEIO_TRY(read_tensors(message.output(), "output", rows > 0, top));
  if (is_ensemble(message)) {
    file.ensemble = RATEIO_TRY(read_ensemble(message, top));
  } else if (message.backend() == "python") {
    file.python = RATEIO_TRY(read_python(message, top, folder));
  }
  return {};
}

void list_ignored(const pb::Message& message, std::vector<std::string>& ignored) {
  // `format` only informs clients, which get it with the rest of the config.
  constexpr auto kUsed = std::to_array<std::string_view>(
      {"name", "platform", "backend", "version_policy", "default_model_filename", "max_batch_size",
       "input", "output", "data_type", "dims", "format", "default_priority_level",
       "ensemble_scheduling"});
  std::vector<const pb::FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (const pb::FieldDescriptor* field : fields) {
    const std::string_view name = field->name();
    if (!std::ranges::contains(kUsed, name) && !std::ranges::contains(ignored, name)) {
      ignored.emplace_back(name);
    }
  }
}

}  // namespace

Result<TritonFile> parse_triton_config(const std::string& text, std::string_view file,
                                       const std::filesystem::path& folder) {
  ModelConfig message;
  FirstError error;
  Locations locations;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&locations);
  parser.SetRecursionLimit(kDeepestMessage);
  parser.AllowCaseInsensitiveField(true);
  if (!parser.ParseFromString(text, &message)) {
    return fail(Code::kInvalid, "{}", explain(error, text, file));
  }

  TritonFile parsed;
  parsed.config.message = message.SerializeAsString();
  // Text format lets through strings that no client could decode.
  if (!ModelConfig().ParseFromString(parsed.config.message)) {
    return fail(Code::kInvalid, "{}:1: a string is not UTF-8; save the file as UTF-8", file);
  }
  const Place top{file, ModelConfig::descriptor(), &locations};
  if (const Result<> usable = interpret(message, folder, top, parsed); !usable) {
    parsed.problem = usable.error().message;
  }
  list_ignored(message, parsed.ignored);
  if (parsed.default_priority > 0) {
    std::erase(parsed.ignored, "dynamic_batching");
    list_ignored(message.dynamic_batching(), parsed.ignored);
  }
  for (const auto& input : message.input()) list_ignored(input, parsed.ignored);
  for (const auto& output : message.output()) list_ignored(output, parsed.ignored);
  return parsed;
}

}  // namespace rateio::config
