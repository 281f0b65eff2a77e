#include "backend/llama/gguf_header.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>

#include "base/text.h"

namespace rateio::backend::llama {
namespace {

constexpr uint64_t kMostKeys = 4096;
constexpr uint64_t kLongestName = 1024;
constexpr size_t kLongestKeptText = 128;
constexpr uint64_t kMostElements = uint64_t{1} << 44;
constexpr uint64_t kDefaultAlignment = 32;

// The types of values are numbered by the format.
constexpr uint32_t kFloat32 = 6;
constexpr uint32_t kText = 8;
constexpr uint32_t kArray = 9;
constexpr uint32_t kFloat64 = 12;
constexpr std::array<uint8_t, 13> kWidths = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

// A tensor is stored in blocks, whose size its type gives.
struct Block {
  uint32_t type, elements, bytes;
};
constexpr auto kBlocks = std::to_array<Block>(
    {{0, 1, 4},      {1, 1, 2},     {2, 32, 18},    {3, 32, 20},    {6, 32, 22},    {7, 32, 24},
     {8, 32, 34},    {10, 256, 84}, {11, 256, 110}, {12, 256, 144}, {13, 256, 176}, {14, 256, 210},
     {15, 256, 292}, {16, 256, 66}, {17, 256, 74},  {18, 256, 98},  {19, 256, 50},  {20, 32, 18},
     {21, 256, 110}, {22, 256, 82}, {23, 256, 136}, {24, 1, 1},     {25, 1, 2},     {26, 1, 4},
     {27, 1, 8},     {28, 1, 8},    {29, 256, 56},  {30, 1, 2},     {34, 256, 54},  {35, 256, 66},
     {39, 32, 17},   {40, 64, 36},  {41, 128, 18}});

std::unexpected<Error> corrupt(std::string_view why) {
  return fail(Code::kInvalid, "is corrupt: {}", why);
}

class Parser {
 public:
  Parser(std::string_view start, Bytes file_size) : start_(start), file_size_(file_size.count) {}

  Result<GgufHeader> parse() {
    if (RATEIO_TRY(take(std::min<uint64_t>(4, file_size_))) != "GGUF") {
      return fail(Code::kInvalid, "is not a GGUF file{}",
                  start_.starts_with("version https://git-lfs") ? ", but a Git LFS pointer" : "");
    }
    const uint64_t version = RATEIO_TRY(number(4));
    if (version != 2 && version != 3) {
      return fail(Code::kInvalid, "has version {} of GGUF; 2 and 3 are read, if little-endian",
                  version);
    }
    const uint64_t tensors = RATEIO_TRY(number(8));
    const uint64_t keys = RATEIO_TRY(number(8));
    if (tensors > kMostTensors || keys > kMostKeys) {
      return fail(Code::kInvalid, "has {} tensors and {} keys; the limits are {} and {}", tensors,
                  keys, kMostTensors, kMostKeys);
    }
    for (uint64_t i = 0; i < keys; ++i) {
      const std::string_view key = RATEIO_TRY(name());
      if (!header_.values.emplace(key, RATEIO_TRY(value())).second) {
        return corrupt("it has the key " + quote(key) + " twice");
      }
    }
    for (uint64_t i = 0; i < tensors; ++i) RATEIO_TRY(tensor());
    RATEIO_TRY(measure_tensors());
    return std::move(header_);
  }

  // After an error: it was only for want of more bytes.
  bool wants_more() const { return wants_more_; }

 private:
  struct Place {
    uint64_t type, offset;
  };

  Result<std::string_view> take(uint64_t count) {
    if (count <= start_.size() - at_) {
      at_ += count;
      return start_.substr(at_ - count, count);
    }
    if (count > file_size_ - at_) return fail(Code::kInvalid, "is cut short within its header");
    wants_more_ = at_ + count <= kLargestHeader.count;
    return fail(Code::kInvalid, "has a header over the limit of {}", to_string(kLargestHeader));
  }

  Result<uint64_t> number(size_t width) {
    static_assert(std::endian::native == std::endian::little);
    const std::string_view bytes = RATEIO_TRY(take(width));
    uint64_t read = 0;
    std::memcpy(&read, bytes.data(), bytes.size());
    return read;
  }

  Result<std::string_view> name() {
    const uint64_t length = RATEIO_TRY(number(8));
    if (length <= kLongestName) return take(length);
    return fail(Code::kInvalid, "has a name of {} bytes; the limit is {}", length, kLongestName);
  }

  Result<GgufHeader::Value> value() {
    GgufHeader::Value read;
    uint64_t type = RATEIO_TRY(number(4));
    if (type == kText) {
      read.length = RATEIO_TRY(number(8));
      read.text = RATEIO_TRY(take(read.length)).substr(0, kLongestKeptText);
      return read;
    }
    if (type == kArray) {
      type = RATEIO_TRY(number(4));
      read.length = RATEIO_TRY(number(8));
    }
    if (type == kArray || type >= kWidths.size()) return corrupt("a value has an unknown type");
    if (read.length > kLargestHeader.count) return corrupt("an array is longer than any header");
    if (type == kText) {
      for (uint64_t i = 0; i < read.length; ++i) RATEIO_TRY(take(RATEIO_TRY(number(8))));
    } else if (type == kFloat32 || type == kFloat64 || read.length > kMostLayers) {
      RATEIO_TRY(take(read.length * kWidths[type]));
    } else {
      for (uint64_t i = 0; i < read.length; ++i) {
        read.integers.push_back(RATEIO_TRY(number(kWidths[type])));
      }
    }
    return read;
  }

  Result<> tensor() {
    GgufHeader::Tensor read{.name = std::string(RATEIO_TRY(name()))};
    const uint64_t rank = RATEIO_TRY(number(4));
    if (rank > read.shape.size()) return corrupt(quote(read.name) + " has more than four axes");
    for (uint64_t axis = 0; axis < rank; ++axis) {
      read.shape[axis] = RATEIO_TRY(number(8));
      if (read.shape[axis] > kMostElements / std::max<uint64_t>(read.elements, 1)) {
        return corrupt(quote(read.name) + " is larger than any tensor");
      }
      read.elements *= read.shape[axis];
    }
    const uint64_t type = RATEIO_TRY(number(4));
    places_.push_back({type, RATEIO_TRY(number(8))});
    header_.tensors.push_back(std::move(read));
    return {};
  }

  // The tensors follow the header in its order.
  Result<> measure_tensors() {
    uint64_t alignment = kDefaultAlignment;
    if (const auto stated = header_.values.find("general.alignment");
        stated != header_.values.end()) {
      alignment = stated->second.integers.empty() ? 0 : stated->second.integers.front();
    }
    if (!std::has_single_bit(alignment)) return corrupt("its alignment is not a power of two");
    const uint64_t first = std::min((at_ + alignment - 1) & ~(alignment - 1), file_size_);
    const uint64_t room = file_size_ - first;
    uint64_t end = 0;
    for (size_t i = 0; i < places_.size(); ++i) {
      GgufHeader::Tensor& each = header_.tensors[i];
      const uint64_t offset = places_[i].offset;
      if (offset < end) return corrupt(quote(each.name) + " overlaps the tensor before it");
      const auto* block = std::ranges::find(kBlocks, places_[i].type, &Block::type);
      // A newer libllama may know a type that is not listed here.
      const uint64_t next = i + 1 < places_.size() ? places_[i + 1].offset : room;
      each.size.count =
          block == kBlocks.end() ? next - offset : each.elements / block->elements * block->bytes;
      if (offset > room || each.size.count > room - offset) {
        return fail(Code::kInvalid, "is cut short: it ends at {}, before the end of tensor {}",
                    to_string(Bytes{file_size_}), quote(each.name));
      }
      end = offset + each.size.count;
    }
    return {};
  }

  const std::string_view start_;
  const uint64_t file_size_;
  uint64_t at_ = 0;
  bool wants_more_ = false;
  GgufHeader header_;
  std::vector<Place> places_;
};

// Not a mapping, which would kill the process if the file shrank.
Result<GgufHeader> read_open_file(int descriptor) {
  const auto unreadable = [] {
    const std::string_view cause = std::strerror(errno);
    return fail(Code::kInvalid, "cannot be read: {}", cause);
  };
  struct stat status{};
  if (descriptor < 0 || fstat(descriptor, &status) != 0) return unreadable();
  if (!S_ISREG(status.st_mode)) return fail(Code::kInvalid, "is not a regular file");
  const Bytes size{static_cast<uint64_t>(status.st_size)};
  std::string start;
  for (uint64_t wanted = 64 << 10;; wanted *= 4) {
    size_t filled = start.size();
    start.resize(std::min({wanted, size.count, kLargestHeader.count}));
    while (filled < start.size()) {
      const ssize_t count = read(descriptor, &start[filled], start.size() - filled);
      if (count == 0) return fail(Code::kInvalid, "shrank while it was read");
      if (count < 0 && errno != EINTR) return unreadable();
      filled += std::max<ssize_t>(count, 0);
    }
    if (auto header = RATEIO_TRY(parse_header(start, size))) return *std::move(header);
  }
}

}  // namespace

Result<std::optional<GgufHeader>> parse_header(std::string_view start, Bytes file_size) {
  Parser parser(start.substr(0, std::min(file_size, kLargestHeader).count), file_size);
  Result<GgufHeader> header = parser.parse();
  if (parser.wants_more()) return std::nullopt;
  return RATEIO_TRY(std::move(header));
}

Result<GgufHeader> read_header(const std::filesystem::path& file) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  Result<GgufHeader> header = read_open_file(descriptor);
  if (descriptor >= 0) close(descriptor);
  if (header) return header;
  return fail(Code::kInvalid, "{} {}", printable(file.string()), header.error().message);
}

}  // namespace rateio::backend::llama
