#include "backend/onnx/outline.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>
#include <tuple>
#include <utility>
#include <vector>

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
  kInput,
  kName,
  kKey,
  kValue
};

struct Edge {
  Part from;
  uint32_t field;
  Part to;
};

// The field numbers of the ONNX format that lead to an operator, or to a tensor's name or location.
constexpr auto kEdges = std::to_array<Edge>({
    {Part::kModel, 7, Part::kGraph},          {Part::kModel, 25, Part::kFunction},
    {Part::kFunction, 7, Part::kNode},        {Part::kGraph, 1, Part::kNode},
    {Part::kGraph, 5, Part::kTensor},         {Part::kGraph, 15, Part::kSparseTensor},
    {Part::kNode, 1, Part::kInput},           {Part::kNode, 4, Part::kOperator},
    {Part::kNode, 5, Part::kAttribute},       {Part::kAttribute, 5, Part::kTensor},
    {Part::kAttribute, 6, Part::kGraph},      {Part::kAttribute, 10, Part::kTensor},
    {Part::kAttribute, 11, Part::kGraph},     {Part::kSparseTensor, 1, Part::kTensor},
    {Part::kSparseTensor, 2, Part::kTensor},  {Part::kTensor, 8, Part::kName},
    {Part::kTensor, 13, Part::kExternalData}, {Part::kExternalData, 1, Part::kKey},
    {Part::kExternalData, 2, Part::kValue},
});

constexpr int kDeepestNesting = 100;
constexpr int kLongestText = 4096;
constexpr size_t kMostNodesFollowed = 50'000;
constexpr size_t kMostInputsFollowed = 16;

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

// Fields of a tensor.
enum : uint32_t { kDataType = 2, kRawData = 9, kExternalEntry = 13, kDataLocation = 14 };
constexpr uint64_t kFloat16 = 10;

// Only the main graph's own tensors are moved: model, graph, tensor.
constexpr int kDepthOfWeights = 2;
constexpr int kSmallestMoved = 4096;

const Edge* edge_of(Part part, uint32_t tag) {
  const auto* edge = std::ranges::find_if(
      kEdges, [&](const Edge& known) { return known.from == part && known.field == tag >> 3; });
  return edge == kEdges.end() ? nullptr : edge;
}

// What the fields of one message have said so far.
struct Fields {
  // Of an operator, a tensor, or an entry about external data.
  std::string name;
  std::string value;
  std::vector<std::string> inputs;
  Outline::Constant constant;
};

struct Walker {
  CodedInputStream& in;
  Outline outline;
  // Nodes may come before the constants that they read.
  std::vector<Fields> nodes;

  // Reads to the stream's current limit. False if the bytes are not protobuf.
  bool walk(Part part, int depth, Fields& outer) {
    if (depth > kDeepestNesting) return false;
    Fields fields;
    while (const uint32_t tag = in.ReadTag()) {
      if (!read_field(part, tag, depth, fields)) return false;
    }
    if (part == Part::kNode) {
      outline.operators.insert(fields.name);
      if (++outline.nodes <= kMostNodesFollowed) nodes.push_back(std::move(fields));
    } else if (part == Part::kTensor && fields.constant.size.count >= kSmallestMoved) {
      outline.constants[fields.name] = fields.constant;
    } else if (part == Part::kExternalData && fields.name == "location") {
      outline.weight_files.insert(fields.value);
    } else if (part == Part::kExternalData && fields.name == "length") {
      std::ignore = std::from_chars(fields.value.data(), fields.value.data() + fields.value.size(),
                                    outer.constant.size.count);
    }
    return in.ConsumedEntireMessage() && in.BytesUntilLimit() <= 0;
  }

  bool read_field(Part part, uint32_t tag, int depth, Fields& fields) {
    const uint32_t type = tag & 7;
    const uint32_t of_tensor = part == Part::kTensor ? tag >> 3 : 0;
    if (uint64_t number = 0; type == kVarint) {
      if (!in.ReadVarint64(&number)) return false;
      if (of_tensor == kDataType) fields.constant.is_half_precision = number == kFloat16;
      return true;
    }
    if (type == kFixed64 || type == kFixed32) return in.Skip(type == kFixed64 ? 8 : 4);
    int size = 0;
    if (type != kDelimited || !in.ReadVarintSizeAsInt(&size)) return false;
    if (of_tensor == kRawData) {
      fields.constant.size.count = size;
      if (depth == kDepthOfWeights && size >= kSmallestMoved) outline.movable.count += size;
    }
    const Edge* edge = edge_of(part, tag);
    if (edge == nullptr) return in.Skip(size);
    if (edge->to >= Part::kOperator) return read_text(edge->to, size, fields);
    const CodedInputStream::Limit outer = in.PushLimit(size);
    const bool valid = walk(edge->to, depth + 1, fields);
    in.PopLimit(outer);
    return valid;
  }

  bool read_text(Part part, int size, Fields& fields) {
    // Tensors' names serve only estimates, which can do without some.
    if (size > kLongestText) return (part == Part::kInput || part == Part::kName) && in.Skip(size);
    if (part != Part::kInput)
      return in.ReadString(part == Part::kValue ? &fields.value : &fields.name, size);
    if (fields.inputs.size() == kMostInputsFollowed) return in.Skip(size);
    return in.ReadString(&fields.inputs.emplace_back(), size);
  }

  Outline finish() {
    for (const Fields& node : nodes) {
      for (const std::string& input : node.inputs) {
        const auto constant = outline.constants.find(input);
        if (constant != outline.constants.end()) constant->second.readers.insert(node.name);
      }
    }
    return std::move(outline);
  }
};

void append_varint(std::string& out, uint64_t number) {
  for (; number >= 0x80; number >>= 7) out += static_cast<char>(number | 0x80);
  out += static_cast<char>(number);
}

void append_field(std::string& out, uint32_t field, std::string_view bytes) {
  append_varint(out, field << 3 | kDelimited);
  append_varint(out, bytes.size());
  out += bytes;
}

constexpr std::string_view kMovedGraph = "original.onnx";
constexpr std::string_view kMovedWeights = "original.weights";
constexpr int kReadSize = 256 << 10;

struct Mover {
  CodedInputStream& in;
  const std::stop_token& stop;
  std::ofstream weights;

  // Appends the message that runs to the stream's current limit.
  bool copy(Part part, std::string& out) {
    // It goes last, where it overrides a location that the tensor states.
    std::string reference;
    while (const uint32_t tag = in.ReadTag()) {
      const uint32_t type = tag & 7;
      int size = type == kFixed64 ? 8 : 4;
      if (uint64_t number = 0; type == kVarint) {
        if (!in.ReadVarint64(&number)) return false;
        append_varint(out, tag);
        append_varint(out, number);
        continue;
      }
      if (type == kDelimited && !in.ReadVarintSizeAsInt(&size)) return false;
      const bool moves = part == Part::kTensor && tag >> 3 == kRawData && size >= kSmallestMoved;
      if (!(moves ? move(size, reference) : copy_field(part, tag, size, out))) return false;
    }
    out += reference;
    return in.ConsumedEntireMessage();
  }

  bool copy_field(Part part, uint32_t tag, int size, std::string& out) {
    const bool delimited = (tag & 7) == kDelimited;
    const Edge* edge = delimited ? edge_of(part, tag) : nullptr;
    std::string bytes;
    if (edge != nullptr && (edge->to == Part::kGraph || edge->to == Part::kTensor)) {
      const CodedInputStream::Limit outer = in.PushLimit(size);
      if (!copy(edge->to, bytes)) return false;
      in.PopLimit(outer);
    } else if (!in.ReadString(&bytes, size)) {
      return false;
    }
    append_varint(out, tag);
    if (delimited) append_varint(out, bytes.size());
    out += bytes;
    return true;
  }

  bool move(int size, std::string& reference) {
    const std::streamoff offset = weights.tellp();
    for (int left = size; left > 0;) {
      const void* data = nullptr;
      int count = 0;
      if (stop.stop_requested() || !in.GetDirectBufferPointer(&data, &count)) return false;
      count = std::min(count, left);
      if (!weights.write(static_cast<const char*>(data), count) || !in.Skip(count)) return false;
      left -= count;
    }
    // The next starts on a page.
    weights << std::string(static_cast<size_t>(-size & 4095), '\0');
    reference.clear();
    for (const auto& [key, value] : {std::pair("location", std::string(kMovedWeights)),
                                     {"offset", std::to_string(offset)},
                                     {"length", std::to_string(size)}}) {
      std::string entry;
      append_field(entry, 1, key);
      append_field(entry, 2, value);
      append_field(reference, kExternalEntry, entry);
    }
    append_varint(reference, kDataLocation << 3 | kVarint);
    append_varint(reference, 1);
    return true;
  }
};

}  // namespace

Result<std::filesystem::path> move_weights_out(const std::filesystem::path& file,
                                               const std::filesystem::path& folder,
                                               const std::stop_token& stop) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) {
    return fail(Code::kNotFound, "cannot open {}: {}", file.string(), std::strerror(errno));
  }
  google::protobuf::io::FileInputStream stream(descriptor, kReadSize);
  stream.SetCloseOnDelete(true);
  CodedInputStream in(&stream);
  Mover mover{in, stop, std::ofstream(folder / kMovedWeights, std::ios::binary)};
  std::string graph;
  if (mover.copy(Part::kModel, graph) && mover.weights.flush() &&
      std::ofstream(folder / kMovedGraph, std::ios::binary) << graph << std::flush) {
    return folder / kMovedGraph;
  }
  return fail(Code::kInternal, "cannot copy {} into {}", file.string(), folder.string());
}

Result<Outline> read_outline(const std::filesystem::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) {
    return fail(Code::kNotFound, "cannot open {}: {}", file.string(), std::strerror(errno));
  }
  google::protobuf::io::FileInputStream stream(descriptor);
  stream.SetCloseOnDelete(true);
  CodedInputStream in(&stream);
  Walker walker{in};
  if (Fields none; walker.walk(Part::kModel, 0, none) && in.CurrentPosition() > 0) {
    return walker.finish();
  }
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
