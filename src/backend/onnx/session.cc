#include "backend/onnx/session.h"

#include <onnxruntime_cxx_api.h>
#include <onnxruntime_session_options_config_keys.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <set>

#include "backend/memory.h"
#include "backend/onnx/division_guard.h"
#include "backend/onnx/runtime_message.h"
#include "base/text.h"
#include "device/cuda/context.h"

namespace rateio::backend::onnx {
namespace {

struct TypeName {
  DataType ours;
  ONNXTensorElementDataType theirs;
};

constexpr auto kTypes = std::to_array<TypeName>({
    {DataType::kBool, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL},
    {DataType::kUint8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8},
    {DataType::kUint16, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16},
    {DataType::kUint32, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32},
    {DataType::kUint64, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64},
    {DataType::kInt8, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8},
    {DataType::kInt16, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16},
    {DataType::kInt32, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32},
    {DataType::kInt64, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64},
    {DataType::kFp16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16},
    {DataType::kBf16, ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16},
    {DataType::kFp32, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT},
    {DataType::kFp64, ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE},
    {DataType::kBytes, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING},
});

// A Memory as the runtime wants it. Never destroyed, since outputs refer to it.
struct Allocator : OrtAllocator {
  Allocator(Memory& source, Ort::MemoryInfo place)
      : OrtAllocator{}, memory(source), info(std::move(place)) {
    version = ORT_API_VERSION;
    Alloc = Reserve = [](OrtAllocator* self, size_t size) {
      // As the runtime's own do: its kernels do not check for null.
      void* data = static_cast<Allocator*>(self)->memory.allocate(size);
      return data != nullptr ? data : throw std::bad_alloc();
    };
    Free = [](OrtAllocator* self, void* data) { static_cast<Allocator*>(self)->memory.free(data); };
    Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
      return static_cast<const Allocator*>(self)->info;
    };
  }

  Memory& memory;
  Ort::MemoryInfo info;
};

Ort::Env& environment() {
  // Its errors come back as exceptions. Logged too, a tenant's bad input could flood the log.
  // Never destroyed, since at exit the CUDA runtime may have gone first.
  static auto* const instance = [] {
    auto* made = new Ort::Env(ORT_LOGGING_LEVEL_FATAL, "rateio");
    made->RegisterAllocator(new Allocator(
        host_memory(), Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault)));
    return made;
  }();
  return *instance;
}

void save_optimised(Ort::SessionOptions& options, const std::filesystem::path& folder,
                    bool on_card) {
  options.SetOptimizedModelFilePath((folder / kGraphFile).c_str());
  options.AddConfigEntry(kOrtSessionOptionsOptimizedModelExternalInitializersFileName,
                         std::string(kWeightsFile).c_str());
  // Smaller ones include shapes, which the runtime reads only from the graph itself.
  options.AddConfigEntry(kOrtSessionOptionsOptimizedModelExternalInitializersMinSizeInBytes,
                         "4096");
  // With the CPU's packed weights saved too, a reload maps them all and needs no fresh memory. A
  // card's cannot be saved, and this session never runs.
  options.AddConfigEntry(on_card ? kOrtSessionOptionsConfigDisablePrepacking
                                 : kOrtSessionOptionsSavePrePackedConstantInitializers,
                         "1");
}

void add_weights(Ort::SessionOptions& options, const Image& image) {
  for (const auto& [name, bytes] : image.weights) {
    options.AddExternalInitializersFromFilesInMemory({name}, {bytes.data()}, {bytes.size()});
  }
}

// The first that can run an operator gets it.
void add_card_providers(Ort::SessionOptions& options, const Target& target) {
  const auto set_up = [&](auto& provider, std::unordered_map<std::string, std::string> settings,
                          std::span<const config::Tuning::Option> asked) {
    for (const auto& [key, value] : asked) settings[key] = value;
    settings["device_id"] = std::to_string(*target.cuda_index);
    provider.Update(settings);
    // After Update, which resets every option that it is not given.
    if (target.cuda_stream)
      provider.UpdateWithValue("user_compute_stream", target.cuda_stream.get());
  };
  if (is_compiled(target)) {
    Ort::TensorRTProviderOptions tensorrt;
    set_up(tensorrt, {}, *target.tuning.tensorrt);
    options.AppendExecutionProvider_TensorRT_V2(*tensorrt);
  }
  Ort::CUDAProviderOptions cuda;
  // The default times every convolution algorithm at each new shape, and so at each batch size.
  set_up(cuda, {{"cudnn_conv_algo_search", "HEURISTIC"}}, target.tuning.cuda);
  options.AppendExecutionProvider_CUDA_V2(*cuda);
}

Ort::SessionOptions session_options(const Source& source, const Target& target) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  options.SetInterOpNumThreads(1);
  options.AddConfigEntry(kOrtSessionOptionsConfigUseEnvAllocators, "1");
  options.DisableCpuMemArena();
  // A pattern is one block sized by an earlier run, whose shapes need only have the same hash. A
  // run's memory would then not follow from its own inputs.
  options.DisableMemPattern();
  // By config::Tuning::Level.
  constexpr std::array kLevels{ORT_ENABLE_ALL, ORT_ENABLE_EXTENDED, ORT_ENABLE_BASIC,
                               ORT_DISABLE_ALL};
  options.SetGraphOptimizationLevel(source.optimised ? ORT_DISABLE_ALL
                                                     : kLevels[index_of(target.tuning.level)]);
  if (source.image != nullptr) add_weights(options, *source.image);
  if (target.cuda_index) {
    add_card_providers(options, target);
  } else if (is_compiled(target)) {
    // With more threads, a run's CPU time would no longer be its device time.
    options.AppendExecutionProvider_OpenVINO_V2(
        {{"device_type", "CPU"}, {"num_of_threads", "1"}, {"num_streams", "1"}});
  }
  return options;
}

// Nothing where the protocol cannot carry it.
std::optional<TensorSpec> describe(std::string name, const Ort::TypeInfo& info) {
  if (info.GetONNXType() != ONNX_TYPE_TENSOR) return std::nullopt;
  const auto tensor = info.GetTensorTypeAndShapeInfo();
  const auto* type = std::ranges::find(kTypes, tensor.GetElementType(), &TypeName::theirs);
  if (type == kTypes.end()) return std::nullopt;
  return TensorSpec{std::move(name), type->ours, tensor.GetShape(), !tensor.HasShape()};
}

std::optional<TensorSpec> describe_input(std::string name, const Ort::TypeInfo& info) {
  if (info.GetONNXType() != ONNX_TYPE_OPTIONAL) return describe(std::move(name), info);
  auto spec = describe(std::move(name), info.GetOptionalTypeInfo().GetOptionalElementType());
  if (spec) spec->is_optional = true;
  return spec;
}

std::vector<TensorSpec> describe_overridable(const Ort::Session& session) {
  std::vector<TensorSpec> specs;
  for (size_t i = 0; const std::string& name : session.GetOverridableInitializerNames()) {
    if (auto spec = describe(name, session.GetOverridableInitializerTypeInfo(i++))) {
      specs.emplace_back(*std::move(spec)).is_optional = true;
    }
  }
  return specs;
}

// The value borrows the tensor's bytes, which are first moved if they are not aligned.
Ort::Value to_value(const Tensor& tensor, Buffer& data) {
  const auto type = std::ranges::find(kTypes, tensor.type, &TypeName::ours)->theirs;
  data = tensor.data;
  if (tensor.type == DataType::kBytes) {
    Ort::Value value = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(),
                                                tensor.shape.data(), tensor.shape.size(), type);
    std::string_view rest = data.view();
    for (size_t i = 0; !rest.empty(); ++i) {
      const std::string_view element = take_string(rest);
      std::ranges::copy(element, value.GetResizedStringTensorElementBuffer(i, element.size()));
    }
    return value;
  }
  if (reinterpret_cast<uintptr_t>(data.data()) % element_size(tensor.type) != 0) {
    data = Buffer::copy_of(data.view());
  }
  static const auto host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  return Ort::Value::CreateTensor(host, data.data(), data.size(), tensor.shape.data(),
                                  tensor.shape.size(), type);
}

// The tensor takes the value's memory over. An output that is one of `inputs` passed through has
// no memory of its own, and shares that input's.
Tensor to_tensor(const TensorSpec& spec, Ort::Value value, std::span<const Buffer> inputs) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  Tensor tensor{spec.name, spec.type, info.GetShape()};
  const size_t count = info.GetElementCount();
  if (spec.type == DataType::kBytes) {
    std::string bytes;
    for (size_t i = 0; i < count; ++i) append_string(bytes, value.GetStringTensorElement(i));
    tensor.data = Buffer::adopt(std::move(bytes));
  } else if (count > 0) {
    char* data = static_cast<char*>(value.GetTensorMutableRawData());
    const size_t size = count * element_size(spec.type);
    const auto input = std::ranges::find_if(
        inputs, [&](const Buffer& bytes) { return bytes.data() == data && bytes.size() >= size; });
    tensor.data = input != inputs.end()
                      ? input->slice(0, size)
                      : Buffer(std::make_shared<Ort::Value>(std::move(value)), data, size);
  }
  return tensor;
}

}  // namespace

struct Session::Runtime {
  // First, so that it outlives the session.
  std::shared_ptr<void> cuda_stream;
  Ort::Session session;
  std::optional<int> cuda_index;
  // Runs on a stream of ours share one cuDNN handle, which two threads must not use at once.
  std::mutex stream_in_use;
};

bool has_cuda() { return has_provider("CUDA"); }

bool has_provider(std::string_view name) {
  return std::ranges::any_of(Ort::GetAvailableProviders(), [&](const std::string& provider) {
    return equal_ignoring_case(provider, std::string(name) + "ExecutionProvider");
  });
}

bool is_compiled(const Target& target) {
  return target.cuda_index ? target.tuning.tensorrt && has_provider("TensorRT")
                           : target.tuning.openvino && has_provider("OpenVINO");
}

std::string runtime_version() { return Ort::GetVersionString() + " " + Ort::GetBuildInfoString(); }

// The provider's gpu_external_alloc would do the same, but it refuses a stream of ours beside that.
void share_card_memory(int cuda_index) {
  static std::mutex mutex;
  static std::set<int> shared;
  const std::scoped_lock lock(mutex);
  if (!shared.insert(cuda_index).second) return;
  environment().RegisterAllocator(
      new Allocator(card_memory(cuda_index),
                    Ort::MemoryInfo("Cuda", OrtDeviceAllocator, cuda_index, OrtMemTypeDefault)));
}

Session::Session(std::unique_ptr<Runtime> runtime) : runtime_(std::move(runtime)) {}

Session::~Session() {
  const device::OnCard on_card(runtime_->cuda_index);
  runtime_.reset();
}

Result<std::unique_ptr<Session>> Session::load(const Source& source, const Target& target,
                                               const std::stop_token& stop) {
  return open(source, target, {}, stop);
}

Result<Signature> Session::optimise(const std::filesystem::path& file,
                                    const std::filesystem::path& folder, const Target& target,
                                    const std::stop_token& stop) {
  return RATEIO_TRY(open({file}, target, folder, stop))->signature();
}

Result<std::unique_ptr<Session>> Session::open(const Source& source, const Target& target,
                                               const std::filesystem::path& save_to,
                                               const std::stop_token& stop) try {
  // Loading folds constants, which may divide too.
  const DivisionGuard guard;
  // The provider allocates once before it chooses its card.
  const device::OnCard on_card(target.cuda_index);
  // The environment comes first: adding a provider needs its logger.
  const Ort::Env& runtime = environment();
  // OpenVINO cannot make two sessions at once.
  static std::mutex compiling;
  std::unique_lock alone(compiling, std::defer_lock);
  if (!target.cuda_index && is_compiled(target)) alone.lock();
  Ort::SessionOptions options = session_options(source, target);
  if (!save_to.empty()) save_optimised(options, save_to, target.cuda_index.has_value());
  const std::stop_callback on_stop(stop, [&] { options.SetLoadCancellationFlag(true); });
  const Image* image = source.image;
  Ort::Session opened =
      image != nullptr && !image->graph.empty()
          ? Ort::Session(runtime, image->graph.data(), image->graph.size(), options)
          : Ort::Session(runtime, source.file.c_str(), options);
  std::unique_ptr<Session> loaded(new Session(
      std::make_unique<Runtime>(target.cuda_stream, std::move(opened), target.cuda_index)));
  if (guard.tripped()) return fail(Code::kInvalid, "it divides a constant by zero");
  const Ort::Session& session = loaded->runtime_->session;
  for (size_t i = 0; const std::string& name : session.GetInputNames()) {
    auto spec = describe_input(name, session.GetInputTypeInfo(i++));
    if (!spec) {
      return fail(Code::kUnsupported,
                  "its input {} is not a tensor of a type that the protocol has", quote(name));
    }
    loaded->signature_.inputs.push_back(std::move(*spec));
  }
  loaded->overridable_ = describe_overridable(session);
  for (size_t i = 0; const std::string& name : session.GetOutputNames()) {
    if (auto spec = describe(name, session.GetOutputTypeInfo(i++))) {
      loaded->signature_.outputs.push_back(std::move(*spec));
    } else {
      loaded->hidden_outputs_.push_back(name);
    }
  }
  if (loaded->signature_.outputs.empty()) {
    return fail(Code::kUnsupported,
                "none of its outputs is a tensor of a type that the protocol has");
  }
  return loaded;
} catch (const std::exception& error) {
  if (stop.stop_requested()) return fail(Code::kCancelled, "its load was cancelled");
  if (is_out_of_memory(error.what())) Meter::note_running_out();
  return fail(Code::kInvalid, "ONNX Runtime cannot load it: {}", readable(error.what()));
}

Result<Tensors> Session::run(const Tensors& inputs, std::span<const TensorSpec> outputs,
                             const std::stop_token& stop) try {
  std::vector<Buffer> borrowed(inputs.size());
  std::vector<Ort::Value> values;
  std::vector<const char*> names;
  values.reserve(inputs.size());
  names.reserve(inputs.size() + outputs.size());
  for (const Tensor& input : inputs) {
    values.push_back(to_value(input, borrowed[values.size()]));
    names.push_back(input.name.c_str());
  }
  for (const TensorSpec& output : outputs) names.push_back(output.name.c_str());

  std::unique_lock turn(runtime_->stream_in_use, std::defer_lock);
  if (runtime_->cuda_stream) turn.lock();
  Ort::RunOptions options;
  const std::stop_callback on_stop(stop, [&] { options.SetTerminate(); });
  const DivisionGuard guard;
  std::vector<Ort::Value> results =
      runtime_->session.Run(options, names.data(), values.data(), values.size(),
                            names.data() + values.size(), outputs.size());
  if (guard.tripped()) {
    return fail(Code::kInvalid, "an integer division by zero, or one that overflows");
  }

  Tensors tensors;
  tensors.reserve(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    tensors.push_back(to_tensor(outputs[i], std::move(results[i]), borrowed));
  }
  return tensors;
} catch (const std::exception& error) {
  Meter::note_failure();
  if (stop.stop_requested()) return fail(Code::kCancelled, "the run was stopped");
  if (is_out_of_memory(error.what())) Meter::note_running_out();
  return fail(blames_the_device(error.what()) ? Code::kInternal : Code::kInvalid, "{}",
              readable(error.what()));
}

}  // namespace rateio::backend::onnx
