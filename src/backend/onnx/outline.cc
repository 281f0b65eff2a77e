#include "backend/onnx/outline.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

namespace rateio::backend::onnx {
namespace {

using google::protobuf::io::CodedInputStream;

// Parsing into messages would copy every weight, so this walks the wire format instead.
enum class Part {
  kModel,
  kFunction,
  kGraph,
  kNode,
  kAttribute,
  kSparseTensor,
  kTensor,
  kExternalData,
  kOperator,
  kKey,
  kValue
};

struct Edge {
  Part from;
  uint32_t field;
  Part to;
};

// The field numbers of the ONNX format that lead to an operator's name or a tensor's location.
constexpr auto kEdges = std::to_array<Edge>({
    {Part::kModel, 7, Part::kGraph},
    {Part::kModel, 25, Part::kFunction},
    {Part::kFunction, 7, Part::kNode},
    {Part::kGraph, 1, Part::kNode},
    {Part::kGraph, 5, Part::kTensor},
    {Part::kGraph, 15, Part::kSparseTensor},
    {Part::kNode, 4, Part::kOperator},
    {Part::kNode, 5, Part::kAttribute},
    {Part::kAttribute, 5, Part::kTensor},
    {Part::kAttribute, 6, Part::kGraph},
    {Part::kAttribute, 10, Part::kTensor},
    {Part::kAttribute, 11, Part::kGraph},
    {Part::kSparseTensor, 1, Part::kTensor},
    {Part::kSparseTensor, 2, Part::kTensor},
    {Part::kTensor, 13, Part::kExternalData},
    {Part::kExternalData, 1, Part::kKey},
    {Part::kExternalData, 2, Part::kValue},
});

constexpr int kDeepestNesting = 100;
constexpr int kLongestText = 4096;

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

struct Walker {
  CodedInputStream& in;
  Outline outline;
  std::string key;
  std::string value;

  // Reads to the stream's current limit. False if the bytes are not protobuf.
  bool walk(Part part, int depth) {
    if (depth > kDeepestNesting) return false;
    while (const uint32_t tag = in.ReadTag()) {
      if (!read_field(part, tag, depth)) return false;
    }
    if (part == Part::kExternalData && std::exchange(key, {}) == "location") {
      outline.weight_files.insert(value);
    }
    return in.ConsumedEntireMessage() && in.BytesUntilLimit() <= 0;
  }

  bool read_field(Part part, uint32_t tag, int depth) {
    const uint32_t type = tag & 7;
    if (uint64_t ignored = 0; type == kVarint) return in.ReadVarint64(&ignored);
    if (type == kFixed64 || type == kFixed32) return in.Skip(type == kFixed64 ? 8 : 4);
    int size = 0;
    if (type != kDelimited || !in.ReadVarintSizeAsInt(&size)) return false;
    const auto* edge = std::ranges::find_if(
        kEdges, [&](const Edge& known) { return known.from == part && known.field == tag >> 3; });
    if (edge == kEdges.end()) return in.Skip(size);
    if (edge->to >= Part::kOperator) {
      std::string& text = edge->to == Part::kKey ? key : value;
      if (size > kLongestText || !in.ReadString(&text, size)) return false;
      if (edge->to == Part::kOperator) outline.operators.insert(text);
      return true;
    }
    const CodedInputStream::Limit outer = in.PushLimit(size);
    const bool valid = walk(edge->to, depth + 1);
    in.PopLimit(outer);
    return valid;
  }
};

}  // namespace

Result<Outline> read_outline(const std::filesystem::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) {
    return fail(Code::kNotFound, "cannot open {}: {}", file.string(), std::strerror(errno));
  }
  google::protobuf::io::FileInputStream stream(descriptor);
  stream.SetCloseOnDelete(true);
  CodedInputStream in(&stream);
  Walker walker{in};
  if (walker.walk(Part::kModel, 0) && in.CurrentPosition() > 0) return std::move(walker.outline);
  if (stream.GetErrno() != 0) {
    return fail(Code::kInvalid, "cannot read {}: {}", file.string(),
                std::strerror(stream.GetErrno()));
  }
  return fail(Code::kInvalid,
              "{} is not a valid ONNX model (protobuf parsing failed): it is corrupt, cut short, a "
              "Git LFS pointer or another format",
              file.string());
}

std::optional<std::string> why_operators_couple_rows(const Outline& outline) {
  for (const std::string& name : outline.operators) {
    if (name.starts_with("DynamicQuantize") || name == "QAttention") {
      return fmt::format(
          "{} takes one scale from the whole batch, so an answer would depend on its batch-mates",
          name);
    }
    if (name.starts_with("Random") || name == "Multinomial" || name == "Bernoulli") {
      return fmt::format(
          "{} draws random numbers, so a batched answer cannot be compared with a lone one", name);
    }
  }
  return std::nullopt;
}

}  // namespace rateio::backend::onnx
