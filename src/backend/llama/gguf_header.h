// What stands before the weights in a GGUF file. It is read without libllama, since the server
// reads it for models that it trusts only in a sandbox.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/units.h"

namespace rateio::backend::llama {

inline constexpr Bytes kLargestHeader = mebibytes(128);
inline constexpr size_t kMostTensors = 65'536;
// libllama's limit.
inline constexpr size_t kMostLayers = 512;

struct GgufHeader {
  struct Value {
    // Of an array or a text. 1 for a number.
    uint64_t length = 1;
    // Integers and booleans, unless there are more than kMostLayers. A negative one is huge.
    std::vector<uint64_t> integers;
    // Its first bytes.
    std::string text;
  };
  struct Tensor {
    std::string name;
    // The length of a row comes first.
    std::array<uint64_t, 4> shape{1, 1, 1, 1};
    uint64_t elements = 1;
    // Together they are no larger than the file.
    Bytes size;
  };

  std::map<std::string, Value, std::less<>> values;
  std::vector<Tensor> tensors;
};

// From the first bytes of a file. Nothing if it goes on beyond them, which never holds for all of
// the file or kLargestHeader of it. An error is a predicate: "is cut short".
Result<std::optional<GgufHeader>> parse_header(std::string_view start, Bytes file_size);

// An error starts with the path.
Result<GgufHeader> read_header(const std::filesystem::path& file);

}  // namespace rateio::backend::llama
