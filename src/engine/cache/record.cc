#include "engine/cache/record.h"

#include <fmt/format.h>

#include <sstream>

#include "backend/onnx/session.h"
#include "base/text.h"
#include "engine/cache/files.h"

namespace rateio::engine {
namespace {

namespace fs = std::filesystem;
using Note = GraphCache::Note;

// Raise it with any change to a note's text, or to the options with which graphs are optimised.
constexpr int kFormat = 2;

// As bytes, nanoseconds or elements, this is beyond any model, and far from overflowing.
constexpr uint64_t kLargestNumber = uint64_t{1} << 44;

std::vector<fs::path> all_of(const ModelFiles& files) {
  std::vector<fs::path> all{files.model};
  all.insert(all.end(), files.weights.begin(), files.weights.end());
  return all;
}

// The runtime picks layouts and fusions by these.
std::string processor_features() {
  std::string features;
  for (const int has : {__builtin_cpu_supports("sse4.1"), __builtin_cpu_supports("avx"),
                        __builtin_cpu_supports("avx2"), __builtin_cpu_supports("fma"),
                        __builtin_cpu_supports("f16c"), __builtin_cpu_supports("avxvnni"),
                        __builtin_cpu_supports("avx512f"), __builtin_cpu_supports("avx512bw"),
                        __builtin_cpu_supports("avx512dq"), __builtin_cpu_supports("avx512vl"),
                        __builtin_cpu_supports("avx512vnni"), __builtin_cpu_supports("avx512bf16"),
                        __builtin_cpu_supports("avx512fp16"), __builtin_cpu_supports("amx-int8")}) {
    features += has != 0 ? '1' : '0';
  }
  return features;
}

}  // namespace

Result<ModelIdentity> identify(const ModelFiles& files) {
  std::string text = std::to_string(kFormat);
  Bytes size;
  for (const fs::path& file : all_of(files)) {
    const FileIdentity identity = RATEIO_TRY(identify(file));
    text += " " + identity.text;
    size = size + identity.size;
  }
  return ModelIdentity{digest_of_text(text), size};
}

std::optional<std::string> known_digest(const GraphCache& cache, const ModelIdentity& identity) {
  return cache.read(Note::kDigest, identity.key);
}

Result<std::string> find_digest(const GraphCache& cache, const ModelFiles& files,
                                const ModelIdentity& identity, const std::stop_token& stop) {
  if (auto known = known_digest(cache, identity)) {
    cache.touch(Note::kDigest, identity.key);
    return *std::move(known);
  }
  std::string digests;
  for (const fs::path& file : all_of(files)) {
    wait_out_tick(RATEIO_TRY(identify(file)));
    digests += RATEIO_TRY(digest_of_file(file, stop));
  }
  if (RATEIO_TRY(identify(files)).key != identity.key) {
    return fail(Code::kInvalid, "{} changed while it was read", printable(files.model.string()));
  }
  std::string digest = digest_of_text(digests);
  cache.write(Note::kDigest, identity.key, digest);
  return digest;
}

std::string graph_key(std::string_view digest, const device::Device& device,
                      const config::Tuning& tuning) {
  static const std::string machine =
      fmt::format("{}\n{}\n{}", kFormat, backend::onnx::runtime_version(), processor_features());
  return digest_of_text(fmt::format("{}\n{}\n{}{}", machine,
                                    device.cuda_index ? device.description : "cpu", digest,
                                    tuning_key(tuning)));
}

std::optional<Record> read_record(const GraphCache& cache, const std::string& key) {
  const std::optional<std::string> text = cache.read(Note::kRecord, key);
  if (!text) return std::nullopt;
  std::istringstream words(*text);
  std::vector<uint64_t> numbers;
  for (uint64_t number = 0; words >> number;) {
    if (number > kLargestNumber) return std::nullopt;
    numbers.push_back(number);
  }
  // Five numbers, then three for each sample of working memory.
  if (!words.eof() || numbers.size() < 5 || (numbers.size() - 5) % 3 != 0 ||
      (numbers.size() - 5) / 3 > kMostWorkingSamples || numbers[0] == 0 ||
      numbers[1] < numbers[0]) {
    return std::nullopt;
  }
  Record record{{.weights = {numbers[0]},
                 .load_peak = {numbers[1]},
                 .reload_time = Duration(numbers[2]),
                 .parked = {numbers[3]},
                 .is_measured = true},
                numbers[4] != 0};
  for (size_t i = 5; i < numbers.size(); i += 3) {
    if (numbers[i] == 0 || numbers[i] > INT32_MAX || numbers[i + 1] == 0 ||
        numbers[i + 1] > kLargestNumber / numbers[i]) {
      return std::nullopt;
    }
    record.footprint.working.push_back(
        {static_cast<uint32_t>(numbers[i]), numbers[i + 1], {numbers[i + 2]}});
  }
  return record;
}

void write_record(const GraphCache& cache, const std::string& key, const Record& record) {
  const pool::Footprint& footprint = record.footprint;
  std::string text =
      fmt::format("{} {} {} {} {:d}\n", footprint.weights.count, footprint.load_peak.count,
                  footprint.reload_time.count(), footprint.parked.count, record.uncacheable);
  for (const pool::Footprint::Working& sample : footprint.working) {
    text += fmt::format("{} {} {}\n", sample.rows, sample.row_size, sample.bytes.count);
  }
  cache.write(Note::kRecord, key, text);
}

}  // namespace rateio::engine
