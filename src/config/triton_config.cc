#include "config/triton_config.h"

#include <fmt/ranges.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <limits>
#include <ranges>
#include <set>

#include "base/text.h"
#include "config/ensemble.h"
#include "config/names.h"
#include "config/python.h"
#include "config/triton/fields.h"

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
  line = std::max<size_t>(line, 1);
  const bool has_placeholder =
      line <= lines.size() &&
      (lines[line - 1].contains("${") || lines[line - 1].contains("{{") ||
       (!word.empty() && lines[line - 1].contains(fmt::format("{}#", word))));
  return fmt::format("{}:{}: {}{}", file, line, why,
                     has_placeholder ? "; this looks like a template, so fill in its placeholders"
                                     : suggestion(word, known));
}

// All that keeps the model from running here, so that nobody mends one only to meet the next.
Result<> check_supported(const TritonReading& reading) {
  const ModelConfig& message = reading.message;
  std::vector<std::string> obstacles;
  const auto add = [&](const Place& place, std::string_view field, std::string_view why) {
    obstacles.push_back(place.refuse(field, why).error().message);
  };
  const Place& top = reading.top;
  const auto other_runtime = [&](std::string_view field, std::string_view name) {
    add(top, field, fmt::format("Rateio runs ONNX, Python and ensembles, not {}", quote(name)));
  };
  if (reading.is_onnx() && !message.backend().empty() && message.backend() != "onnxruntime") {
    other_runtime("backend", message.backend());
  } else if (reading.is_onnx() && !message.platform().empty() &&
             message.platform() != "onnxruntime_onnx") {
    other_runtime("platform", message.platform());
  }
  if (message.has_sequence_batching()) {
    add(top, "sequence_batching", "no state is kept between requests");
  }
  if (message.model_transaction_policy().decoupled()) {
    add(top, "model_transaction_policy", "a decoupled model's several responses are not carried");
  }
  constexpr std::string_view kRagged = "ragged batches are not formed";
  if (message.batch_input_size() > 0) add(top, "batch_input", kRagged);
  if (message.batch_output_size() > 0) add(top, "batch_output", kRagged);
  if (obstacles.empty()) return {};
  return fail(Code::kUnsupported,
              "{}; leave it in Triton, and give its entry in rateio.yaml an \"upstream:\"",
              fmt::to_string(fmt::join(obstacles, "; ")));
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

Result<> interpret(const TritonReading& reading) {
  const auto& [message, top, folder, file, options] = reading;
  // First, so that a model which fails does so under its own version numbers.
  file.versions = RATEIO_TRY(read_versions(message.version_policy(), top));
  // What is wrong wherever the file lies and whatever runs it comes before the rest.
  RATEIO_TRY(read_triton_queues(reading));
  RATEIO_TRY(read_triton_tensors(reading));
  RATEIO_TRY(check_supported(reading));
  if (const std::string model = folder.filename();
      !message.name().empty() && message.name() != model) {
    return top.refuse("name", fmt::format("{} differs from the name of its folder, {}",
                                          quote(message.name()), quote(model)));
  }
  if (reading.is_python()) file.model_file = "model.py";
  if (const std::string& name = message.default_model_filename(); !name.empty()) {
    if (!stays_inside(name)) {
      return top.refuse("default_model_filename", "must name a file inside the version's folder");
    }
    file.model_file = name;
  }
  read_triton_runtime(reading);
  read_triton_files(reading);
  note_ignored_fields(reading);
  if (reading.is_ensemble()) file.ensemble = RATEIO_TRY(read_ensemble(message, top));
  if (reading.is_python()) file.python = RATEIO_TRY(read_python(message, top, folder));
  return {};
}

// As Triton does for a config that names no backend. Empty for ONNX, and where nothing tells.
std::string guess_backend(const ModelConfig& message, std::span<const std::string> files) {
  constexpr auto kBackends =
      std::to_array<std::pair<std::string_view, std::string_view>>({{".onnx", ""},
                                                                    {".gguf", ""},
                                                                    {".plan", "tensorrt"},
                                                                    {".savedmodel", "tensorflow"},
                                                                    {".graphdef", "tensorflow"},
                                                                    {".xml", "openvino"},
                                                                    {".pt", "pytorch"},
                                                                    {".py", "python"}});
  const std::string& named = message.default_model_filename();
  for (const auto& [suffix, backend] : kBackends) {
    if (named.empty() ? std::ranges::contains(files, fmt::format("model{}", suffix))
                      : named.ends_with(suffix)) {
      return std::string(backend);
    }
  }
  return "";
}

// Reloads compare these, so a map's entries must keep one order.
std::string bytes_of(const inference::ModelConfig& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream coded(&stream);
    coded.SetSerializationDeterministic(true);
    std::ignore = message.SerializeToCodedStream(&coded);
  }
  return bytes;
}

}  // namespace

Result<TritonFile> parse_triton_config(const std::string& text, std::string_view file,
                                       const std::filesystem::path& folder,
                                       std::span<const std::string> version_files) {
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
  if (message.backend().empty() && message.platform().empty() &&
      !message.has_ensemble_scheduling()) {
    message.set_backend(guess_backend(message, version_files));
  }

  TritonFile parsed;
  parsed.config.message = bytes_of(message);
  // Text format lets through strings that no client could decode.
  if (!ModelConfig().ParseFromString(parsed.config.message)) {
    return fail(Code::kInvalid, "{}:1: a string is not UTF-8; save the file as UTF-8", file);
  }
  TritonOptions options;
  const Place top{file, ModelConfig::descriptor(), &locations};
  if (const Result<> usable = interpret({message, top, folder, parsed, options}); !usable) {
    parsed.problem = usable.error().message;
  }
  parsed.config.options = std::make_shared<const TritonOptions>(std::move(options));
  return parsed;
}

}  // namespace rateio::config
