#include "compare/recording.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <fstream>

#include "base/sha256.h"
#include "base/text.h"
#include "config/names.h"
#include "engine/cache/files.h"
#include "wire/json.h"

namespace rateio::compare {
namespace {

namespace fs = std::filesystem;
using wire::Json;

constexpr std::string_view kMagic = "rateio recording ";
constexpr int64_t kVersion = 1;

template <typename Given, typename T>
concept MaybeConst = std::same_as<const Given, const T>;

// These name each member once, for both reading and writing.
void each_member(MaybeConst<Timing> auto& timing, auto&& visit) {
  visit("runs", timing.runs);
  visit("p50_ms", timing.p50_ms);
  visit("p95_ms", timing.p95_ms);
  visit("mean_ms", timing.mean_ms);
  visit("device_ms", timing.device_ms);
  visit("tokens", timing.tokens);
}

struct Header {
  std::string kind;
  uint64_t requests = 0;
  Workload workload;
  Profile profile;
};

void each_member(MaybeConst<Header> auto& header, auto&& visit) {
  visit("kind", header.kind);
  visit("requests", header.requests);
  visit("origin", header.workload.origin);
  visit("generated", header.workload.is_generated);
  visit("context", header.workload.context);
  visit("prompt_tokens", header.workload.prompt_tokens);
  visit("output_tokens", header.workload.output_tokens);
  visit("sample", header.workload.sample);
  auto& profile = header.profile;
  visit("model", profile.model);
  visit("runtime", profile.runtime);
  visit("device", profile.device);
  visit("lanes", profile.lanes);
  visit("threads", profile.threads);
  visit("weights_bytes", profile.weights.count);
  visit("cache_bytes", profile.cache.count);
  visit("working_bytes", profile.working.count);
  visit("caveat", profile.caveat);
  visit("vocabulary", profile.vocabulary);
  visit("sample_tokens", profile.sample_tokens);
  visit("request", profile.request);
  visit("next_token", profile.next_token);
}

// A tensor's line. Its bytes follow.
struct Label {
  std::string name;
  std::string datatype;
  Shape shape;
  uint64_t size = 0;
};

void each_member(MaybeConst<Label> auto& label, auto&& visit) {
  visit("name", label.name);
  visit("datatype", label.datatype);
  visit("shape", label.shape);
  visit("size", label.size);
}

struct Counts {
  uint32_t inputs = 0;
  uint32_t outputs = 0;
};

void each_member(MaybeConst<Counts> auto& counts, auto&& visit) {
  visit("inputs", counts.inputs);
  visit("outputs", counts.outputs);
}

template <typename T>
constexpr bool kIsPlain =
    std::same_as<T, std::string> || std::same_as<T, bool> || std::same_as<T, double>;

template <typename T>
Json encode(const T& value) {
  if constexpr (kIsPlain<T>) {
    return {value};
  } else if constexpr (std::integral<T>) {
    return {static_cast<int64_t>(value)};
  } else if constexpr (std::same_as<T, Shape>) {
    Json::Array sizes;
    for (const int64_t size : value) sizes.push_back({size});
    return {std::move(sizes)};
  } else if constexpr (std::same_as<T, std::optional<Timing>>) {
    return value ? encode(*value) : Json{};
  } else {
    Json::Object members;
    each_member(value,
                [&](const char* name, auto& own) { members.emplace_back(name, encode(own)); });
    return {std::move(members)};
  }
}

// A member that is absent keeps its default, and one that is unknown is passed over.
template <typename T>
bool decode(const Json& json, T& value) {
  if constexpr (std::integral<T> && !std::same_as<T, bool>) {
    const auto* number = json.as<int64_t>();
    if (number != nullptr) value = static_cast<T>(*number);
    return number != nullptr && std::in_range<T>(*number);
  } else if constexpr (kIsPlain<T>) {
    if (json.as<T>() != nullptr) value = *json.as<T>();
    return json.as<T>() != nullptr;
  } else if constexpr (std::same_as<T, Shape>) {
    const auto* sizes = json.as<Json::Array>();
    return sizes != nullptr && std::ranges::all_of(*sizes, [&](const Json& size) {
             return decode(size, value.emplace_back());
           });
  } else if constexpr (std::same_as<T, std::optional<Timing>>) {
    return json.is_null() || decode(json, value.emplace());
  } else {
    bool is_sound = json.as<Json::Object>() != nullptr;
    each_member(value, [&](const char* name, auto& own) {
      if (const Json* member = json.find(name)) is_sound = decode(*member, own) && is_sound;
    });
    return is_sound;
  }
}

class Reader {
 public:
  explicit Reader(Buffer bytes) : rest_(std::move(bytes)) {}

  bool is_at_end() const { return rest_.empty(); }

  template <typename T>
  Result<T> line() {
    const size_t end = rest_.view().find('\n');
    const Buffer text = RATEIO_TRY(take(end == std::string_view::npos ? end : end + 1));
    T value;
    if (decode(RATEIO_TRY(wire::parse_json(text.view())), value)) return value;
    return fail(Code::kInvalid, "a line has a value of the wrong type");
  }

  Result<Tensors> tensors(uint32_t count) {
    Tensors all;
    while (all.size() < count) {
      const Label label = RATEIO_TRY(line<Label>());
      const std::optional<DataType> type = parse_data_type(label.datatype);
      if (!type) return fail(Code::kInvalid, "{} is no type", quote(label.datatype));
      const Buffer data = RATEIO_TRY(take(label.size));
      all.push_back(RATEIO_TRY(make_tensor(label.name, *type, label.shape, data)));
    }
    return all;
  }

 private:
  Result<Buffer> take(size_t size) {
    if (size > rest_.size()) return fail(Code::kInvalid, "it ends too soon");
    return std::exchange(rest_, rest_.slice(size, rest_.size() - size)).slice(0, size);
  }

  Buffer rest_;
};

bool has_form(const Tensors& tensors, const std::vector<std::pair<DataType, Shape>>& form) {
  return std::ranges::equal(tensors, form, [](const Tensor& tensor, const auto& wanted) {
    return tensor.type == wanted.first && tensor.shape == wanted.second;
  });
}

bool fits(Kind kind, const Tensors& request, const Tensors& answer) {
  using enum DataType;
  if (kind == Kind::kTensors) return true;
  if (kind == Kind::kEmbeddings) return has_form(request, {{kBytes, {1}}});
  if (answer.size() != 3 || answer[1].shape.size() != 2 || answer[1].data.empty()) return false;
  const Shape& shape = answer[1].shape;
  return std::cmp_less_equal(shape[0], kMostScoredAtOnce) &&
         has_form(request, {{kInt32, {shape[0]}}, {kInt32, {shape[0]}}, {kInt32, {1}}}) &&
         has_form(answer, {{kFp32, {shape[0]}}, {kFp32, shape}, {kInt32, shape}});
}

Result<Recording> parse(Buffer body) {
  Reader reader(std::move(body));
  Header header = RATEIO_TRY(reader.line<Header>());
  Recording recording{std::move(header.workload), std::move(header.profile)};
  Workload& workload = recording.workload;
  Profile& profile = recording.profile;
  const auto* kind = std::ranges::find(kKindNames, header.kind);
  if (kind == kKindNames.end()) return fail(Code::kInvalid, "{} is no kind", quote(header.kind));
  workload.kind = static_cast<Kind>(kind - kKindNames.begin());
  const bool can_be_timed =
      workload.kind != Kind::kLanguage ||
      (workload.prompt_tokens > 0 && workload.output_tokens > 0 &&
       uint64_t{workload.prompt_tokens} + workload.output_tokens <= workload.context);
  if (header.requests == 0 || profile.lanes == 0 || workload.context > kLongestPassage ||
      !can_be_timed || (profile.request && profile.request->runs > kMostRuns)) {
    return fail(Code::kInvalid, "a count in its header is out of range");
  }
  for (std::string* text :
       {&workload.origin, &profile.model, &profile.runtime, &profile.device, &profile.caveat}) {
    *text = printable(*text);
  }
  const auto is_alike = [](const Tensor& a, const Tensor& b) {
    return a.name == b.name && a.type == b.type;
  };
  while (workload.requests.size() < header.requests) {
    const Counts counts = RATEIO_TRY(reader.line<Counts>());
    workload.requests.push_back(RATEIO_TRY(reader.tensors(counts.inputs)));
    recording.answers.push_back(RATEIO_TRY(reader.tensors(counts.outputs)));
    if (!fits(workload.kind, workload.requests.back(), recording.answers.back()) ||
        !std::ranges::equal(recording.answers.front(), recording.answers.back(), is_alike)) {
      return fail(Code::kInvalid, "request {} has the wrong tensors", workload.requests.size());
    }
  }
  if (!reader.is_at_end()) return fail(Code::kInvalid, "it goes on after its last request");
  return recording;
}

std::string serialise(const Recording& recording) {
  std::string bytes = fmt::format("{}{}\n", kMagic, kVersion);
  const auto add_line = [&](const Json& json) { bytes += wire::to_string(json) + '\n'; };
  const Workload& workload = recording.workload;
  add_line(encode(Header{std::string(name_of(workload.kind)), workload.requests.size(), workload,
                         recording.profile}));
  for (size_t i = 0; i < workload.requests.size(); ++i) {
    add_line(encode(Counts{static_cast<uint32_t>(workload.requests[i].size()),
                           static_cast<uint32_t>(recording.answers[i].size())}));
    for (const Tensors* tensors : {&workload.requests[i], &recording.answers[i]}) {
      for (const Tensor& tensor : *tensors) {
        add_line(encode(Label{tensor.name, std::string(to_string(tensor.type)), tensor.shape,
                              tensor.data.size()}));
        bytes += tensor.data.view();
      }
    }
  }
  const Sha256 digest = sha256(bytes);
  bytes.append(digest.begin(), digest.end());
  return bytes;
}

std::unexpected<Error> cannot_write(Code code, const fs::path& file, int cause) {
  return fail(code, "--save: cannot write {}: {}", printable(file.string()), std::strerror(cause));
}

}  // namespace

bool is_recording(const fs::path& file) {
  if (std::error_code error; !fs::is_regular_file(file, error)) return false;
  std::string start(kMagic.size(), '\0');
  start.resize(
      std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start)).gcount());
  return !start.empty() && kMagic.starts_with(start);
}

Result<Recording> read_recording(const fs::path& file) {
  const std::string name = printable(file.string());
  const Buffer whole = RATEIO_TRY(engine::read_file(file, kLargestRecording));
  const std::string_view bytes = whole.view();
  const auto damaged = [&] {
    return fail(Code::kInvalid, "the recording {} is cut short or damaged; copy or save it again",
                name);
  };
  const size_t end = bytes.find('\n');
  if (!bytes.starts_with(kMagic) || end == std::string_view::npos) return damaged();
  const auto version = config::parse_digits(bytes.substr(kMagic.size(), end - kMagic.size()));
  if (version > kVersion) {
    return fail(
        Code::kInvalid,
        "the recording {} is of format {}, and this release reads up to {}; use a later one", name,
        *version, kVersion);
  }
  if (version < 1 || bytes.size() - end <= sizeof(Sha256)) return damaged();
  const size_t size = bytes.size() - sizeof(Sha256);
  if (std::memcmp(sha256(bytes.substr(0, size)).data(), &bytes[size], sizeof(Sha256)) != 0) {
    return damaged();
  }
  Result<Recording> recording = parse(whole.slice(end + 1, size - end - 1));
  if (recording) return recording;
  return fail(Code::kInvalid, "the recording {} is malformed: {}", name, recording.error().message);
}

Result<> check_place(const fs::path& file) {
  std::error_code error;
  const bool is_empty = fs::is_regular_file(file, error) && fs::is_empty(file, error);
  if (fs::exists(file, error) && !is_empty && !is_recording(file)) {
    return fail(Code::kInvalid, "--save: {} is there and is no recording; choose another name",
                printable(file.string()));
  }
  if (access((file.parent_path() / ".").c_str(), W_OK) == 0) return {};
  return cannot_write(Code::kInvalid, file, errno);
}

Result<> write_recording(const Recording& recording, const fs::path& file) {
  const std::string bytes = serialise(recording);
  if (bytes.size() > kLargestRecording.count) {
    return fail(Code::kTooLarge,
                "--save: the recording has {}, and the limit is {}; use fewer inputs",
                to_string(Bytes{bytes.size()}), to_string(kLargestRecording));
  }
  const std::string partial = fmt::format("{}.{}.partial", file.string(), getpid());
  FILE* stream = std::fopen(partial.c_str(), "wbx");
  if (stream == nullptr) return cannot_write(Code::kInternal, file, errno);
  const bool is_written = std::fwrite(bytes.data(), 1, bytes.size(), stream) == bytes.size() &&
                          std::fflush(stream) == 0 && fsync(fileno(stream)) == 0 &&
                          std::rename(partial.c_str(), file.c_str()) == 0;
  const int cause = errno;
  std::ignore = std::fclose(stream);
  if (is_written) return {};
  unlink(partial.c_str());
  return cannot_write(Code::kInternal, file, cause);
}

}  // namespace rateio::compare
