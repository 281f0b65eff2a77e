// bench_bare: runs a model in ONNX Runtime with no server around it.
//
// It loads the model once and then obeys lines of standard input, so that a benchmark can give it
// short turns between those of a server.
#include <fmt/format.h>
#include <onnxruntime_cxx_api.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

#include "base/clock.h"
#include "base/text.h"
#include "timing/window.h"

namespace rateio::bench {
namespace {

constexpr int64_t kMostRows = 4096;

constexpr std::string_view kUsage = R"(Usage: bench_bare MODEL.onnx FOLDER

FOLDER has a file for each of the model's inputs, NAME.row: a line with the dimensions that follow
the batch axis, then one row's raw bytes. Each line of standard input, "ROWS WARMUP SECONDS", runs
batches of that many rows, and is answered with a line of JSON whose rate counts runs a second.
)";

Ort::SessionOptions one_thread() {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  options.SetInterOpNumThreads(1);
  return options;
}

std::vector<const char*> pointers_to(const std::vector<std::string>& names) {
  std::vector<const char*> pointers;
  pointers.reserve(names.size());
  for (const std::string& name : names) pointers.push_back(name.c_str());
  return pointers;
}

Result<Ort::Value> repeat_row(const std::filesystem::path& path, ONNXTensorElementDataType type,
                              int64_t rows) {
  std::ifstream file(path, std::ios::binary);
  std::string line;
  if (!std::getline(file, line)) return fail(Code::kNotFound, "cannot read {}", path.string());
  std::vector<int64_t> shape{rows};
  std::istringstream dimensions(line);
  for (int64_t dimension = 0; dimensions >> dimension;) shape.push_back(dimension);
  std::ostringstream contents;
  contents << file.rdbuf();
  const std::string_view row = contents.view();

  Ort::Value tensor = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(),
                                               shape.size(), type);
  const size_t row_size = tensor.GetTensorSizeInBytes() / static_cast<size_t>(rows);
  if (row.size() != row_size) {
    return fail(Code::kInvalid, "{} has {} bytes but its shape needs {}", path.string(), row.size(),
                row_size);
  }
  auto* out = static_cast<char*>(tensor.GetTensorMutableRawData());
  for (int64_t i = 0; i < rows; ++i) out += row.copy(out, row_size);
  return tensor;
}

Result<Window> take_turn(Ort::Session& session, const std::filesystem::path& folder,
                         const std::string& order) {
  int64_t rows = 0;
  double warmup = 0;
  double seconds = 0;
  if (!(std::istringstream(order) >> rows >> warmup >> seconds) || rows < 1 || rows > kMostRows ||
      warmup < 0 || seconds < 0.001 || warmup + seconds > kLongestSeconds) {
    return fail(Code::kInvalid, "{} is not ROWS (1 to {}) WARMUP SECONDS (together at most {})",
                quote(order), kMostRows, kLongestSeconds);
  }
  const std::vector<std::string> input_names = session.GetInputNames();
  const std::vector<std::string> output_names = session.GetOutputNames();
  const std::vector<const char*> in = pointers_to(input_names);
  const std::vector<const char*> out = pointers_to(output_names);
  std::vector<Ort::Value> inputs;
  for (size_t i = 0; i < input_names.size(); ++i) {
    const auto type = session.GetInputTypeInfo(i).GetTensorTypeAndShapeInfo().GetElementType();
    Ort::Value input = RATEIO_TRY(repeat_row(folder / (input_names[i] + ".row"), type, rows));
    inputs.push_back(std::move(input));
  }

  const Ort::RunOptions options;
  Window window(now() + from_seconds(warmup), from_seconds(seconds), 1);
  while (!window.closed()) {
    const Time start = now();
    session.Run(options, in.data(), inputs.data(), in.size(), out.data(), out.size());
    window.record(start, now());
  }
  return window;
}

Result<> obey(const char* model, const std::filesystem::path& folder) try {
  const Ort::Env environment(ORT_LOGGING_LEVEL_ERROR);
  Ort::Session session(environment, model, one_thread());
  for (std::string order; std::getline(std::cin, order);) {
    const Window window = RATEIO_TRY(take_turn(session, folder, order));
    fmt::println(R"({{{}, "runtime": "{}"}})", window.json_members(), Ort::GetVersionString());
    if (std::fflush(stdout) != 0) return fail(Code::kCancelled, "standard output is closed");
  }
  return {};
} catch (const Ort::Exception& error) {
  return fail(Code::kInternal, "{}", error.what());
}

}  // namespace
}  // namespace rateio::bench

int main(int argc, char** argv) {
  if (argc != 3) {
    fmt::print(stderr, "{}", rateio::bench::kUsage);
    return 2;
  }
  const auto done = rateio::bench::obey(argv[1], argv[2]);
  if (!done) fmt::println(stderr, "error: {}", done.error().message);
  return done ? 0 : 1;
}
