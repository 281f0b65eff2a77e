// The fields that name further files in the model's folder: labels, and data to warm up with.
#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>
#include <ranges>

#include "base/text.h"
#include "config/text_file.h"
#include "config/triton/fields.h"

namespace rateio::config {
namespace {

namespace fs = std::filesystem;

// For all of one model's files of that kind. Warm-up data travels in the order to load it.
constexpr Bytes kMostLabelText = mebibytes(16);
constexpr Bytes kMostWarmupData = mebibytes(8);
constexpr Bytes kLargestWarmupRun = mebibytes(1024);
constexpr uint32_t kMostWarmupRepeats = 10'000;

class SideFiles {
 public:
  explicit SideFiles(const TritonReading& reading) : reading_(reading) {}

  void read_labels() {
    Labels labels;
    for (int i = 0; i < reading_.message.output_size(); ++i) {
      const inference::ModelOutput& output = reading_.message.output(i);
      if (output.label_filename().empty()) continue;
      reading_.ignore_if_bad("output.label_filename",
                             read_labels(output, reading_.top.inside("output", i), labels));
    }
    if (!labels.names.empty())
      reading_.options.labels = std::make_shared<Labels>(std::move(labels));
  }

  Result<> read_warmup(const inference::Warmup& sample, const Place& place) {
    // As in Triton, this turns a sample off.
    if (sample.batch_size() == 0) return {};
    const uint32_t most = std::max(reading_.file.config.max_batch_size.value_or(kLargestBatch), 1U);
    if (sample.batch_size() > most) {
      return place.refuse("batch_size",
                          fmt::format("must be at most {}, given max_batch_size", most));
    }
    if (sample.count() > kMostWarmupRepeats) {
      return place.refuse("count", fmt::format("is over the limit of {}", kMostWarmupRepeats));
    }
    Warmup warmup{sample.name(), sample.batch_size(), std::max(sample.count(), 1U)};
    uint64_t room = kLargestWarmupRun.count / warmup.requests;
    // A map's own order differs from one process to the next.
    for (const auto& [name, given] : std::map(sample.inputs().begin(), sample.inputs().end())) {
      warmup.inputs.push_back(RATEIO_TRY(read_input(name, given, place, room)));
    }
    reading_.options.warmups.push_back(std::move(warmup));
    return {};
  }

 private:
  Result<> read_labels(const inference::ModelOutput& output, const Place& place, Labels& labels) {
    const fs::path path = RATEIO_TRY(find({}, output.label_filename(), place, "label_filename"));
    const Result<std::string> text = read_text_file(path, labels_left_);
    if (!text) return place.refuse("label_filename", text.error().message);
    labels_left_.count -= std::min<uint64_t>(labels_left_.count, text->size());
    stamp(*text);
    std::vector<std::string>& names = labels.names[output.name()];
    for (const auto line : std::views::split(*text, '\n')) {
      names.emplace_back(std::string_view(line));
    }
    return {};
  }

  Result<Warmup::Input> read_input(const std::string& name, const inference::Warmup::Sample& given,
                                   const Place& place, uint64_t& room) {
    const auto refuse = [&](std::string_view why) {
      return place.refuse("inputs", fmt::format("{} {}", quote(name), why));
    };
    if (given.data_type() == inference::TYPE_INVALID ||
        !inference::DataType_IsValid(given.data_type())) {
      return refuse("needs a data_type, such as TYPE_FP32");
    }
    Warmup::Input input{name, static_cast<DataType>(given.data_type()),
                        Shape(given.dims().begin(), given.dims().end())};
    const Result<size_t> count = count_elements(input.dims);
    if (!count) return refuse("needs the size of every dimension: " + count.error().message);
    const bool is_text = input.type == DataType::kBytes;
    const size_t size = *count * (is_text ? sizeof(uint32_t) : element_size(input.type));
    if (size > room) {
      return refuse("takes the run's inputs over the limit of " + to_string(kLargestWarmupRun));
    }
    room -= size;
    if (given.has_random_data()) input.fill = Warmup::Input::Fill::kRandom;
    if (given.has_zero_data() || given.has_random_data()) return input;
    if (!given.has_input_data_file()) {
      return refuse("needs one of zero_data, random_data and input_data_file");
    }
    input.fill = Warmup::Input::Fill::kFile;
    const fs::path path = RATEIO_TRY(find("warmup", given.input_data_file(), place, "inputs"));
    std::error_code error;
    // What follows the tensor is not read, but only a string's own length says where it ends.
    const uint64_t length = fs::file_size(path, error);
    const uint64_t wanted = is_text ? length : std::min<uint64_t>(length, size);
    if (wanted > data_left_) {
      return refuse("takes the model's warm-up files over the limit of " +
                    to_string(kMostWarmupData));
    }
    data_left_ -= wanted;
    input.data.resize(wanted);
    if (!std::ifstream(path, std::ios::binary)
             .read(input.data.data(), static_cast<std::streamsize>(wanted))) {
      return refuse(fmt::format("needs {}, which cannot be read", printable(path.string())));
    }
    stamp(input.data);
    const Result<Tensor> tensor =
        make_tensor(name, input.type, input.dims, Buffer::copy_of(input.data));
    if (tensor) return input;
    return place.refuse("inputs", printable(path.string()) + ": " + tensor.error().message);
  }

  Result<fs::path> find(const fs::path& below, const std::string& name, const Place& place,
                        std::string_view field) const {
    if (!stays_inside(name)) return place.refuse(field, "must name a file in the model's folder");
    fs::path path = reading_.folder / below / name;
    if (std::error_code error; fs::is_regular_file(path, error)) return path;
    return place.refuse(field, printable(path.string()) + " is missing");
  }

  void stamp(std::string_view contents) const {
    reading_.options.stamp += fmt::format("{:02x}", fmt::join(sha256(contents), ""));
  }

  const TritonReading& reading_;
  Bytes labels_left_ = kMostLabelText;
  uint64_t data_left_ = kMostWarmupData.count;
};

}  // namespace

bool stays_inside(std::string_view path) {
  return !path.starts_with('/') && !path.contains('\0') &&
         !std::ranges::contains(fs::path(path), fs::path(".."));
}

void read_triton_files(const TritonReading& reading) {
  SideFiles files(reading);
  files.read_labels();
  const inference::ModelConfig& message = reading.message;
  if (reading.is_ensemble() && message.model_warmup_size() > 0) {
    reading.ignore("model_warmup", "an ensemble's steps are warmed up by their own configs");
    return;
  }
  for (int i = 0; i < message.model_warmup_size(); ++i) {
    const Place place = reading.top.inside("model_warmup", i);
    reading.ignore_if_bad("model_warmup", files.read_warmup(message.model_warmup(i), place));
  }
}

}  // namespace rateio::config
