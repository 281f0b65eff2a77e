// The readers of a config.pbtxt's fields, one a subject. Each names a fault by its line, and
// refuses the model only if its answers could depend on that field.
#pragma once

#include <filesystem>

#include "config/triton/options.h"
#include "config/triton_config.h"
#include "config/triton_place.h"
#include "wire/model_config.pb.h"

namespace rateio::config {

// One file being read.
struct TritonReading {
  const inference::ModelConfig& message;
  const Place& top;
  // The model's.
  const std::filesystem::path& folder;
  TritonFile& file;
  TritonOptions& options;

  bool is_ensemble() const {
    return message.has_ensemble_scheduling() || message.platform() == "ensemble";
  }
  bool is_python() const { return !is_ensemble() && message.backend() == "python"; }
  bool is_onnx() const { return !is_ensemble() && !is_python(); }
  void ignore(std::string field, std::string why) const {
    options.ignored.push_back({std::move(field), std::move(why)});
  }
  void ignore_if_bad(std::string field, const Result<>& read) const {
    if (!read) ignore(std::move(field), read.error().message);
  }
};

// Whether a path from the config stays inside the folder that it starts from.
bool stays_inside(std::string_view path);

// max_batch_size, input and output.
Result<> read_triton_tensors(const TritonReading& reading);
// label_filename and model_warmup. Requires the tensors.
void read_triton_files(const TritonReading& reading);
// dynamic_batching.
Result<> read_triton_queues(const TritonReading& reading);
// instance_group, parameters and optimization.
void read_triton_runtime(const TritonReading& reading);
// The fields that have no effect whatever their value.
void note_ignored_fields(const TritonReading& reading);

}  // namespace rateio::config
