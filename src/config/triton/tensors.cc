#include <fmt/format.h>

#include <set>

#include "base/text.h"
#include "config/triton/fields.h"

namespace rateio::config {
namespace {

using Dims = google::protobuf::RepeatedField<int64_t>;

// An error is a predicate of the tensor.
Result<Shape> read_shape(const Dims& dims, bool batched) {
  Shape shape(batched ? 1 : 0, kDynamic);
  for (const int64_t size : dims) {
    if (size < 1 && size != kDynamic) {
      return fail(Code::kInvalid, "has a size of {}; each is 1 or more, or -1 for any", size);
    }
    shape.push_back(size);
  }
  if (shape.size() <= kMaxRank) return shape;
  return fail(Code::kInvalid, "has more than the limit of {} dimensions", kMaxRank);
}

// The elements before, between and after the dimensions of any size. Nothing if they are too many.
std::optional<Shape> fixed_stretches(const Shape& shape) {
  Shape stretches{1};
  for (const int64_t size : shape) {
    if (size > kMaxElements / stretches.back()) return std::nullopt;
    if (size == kDynamic) {
      stretches.push_back(1);
    } else {
      stretches.back() *= size;
    }
  }
  return stretches;
}

template <typename Entry>
Result<TensorSpec> read_tensor(const Entry& entry, bool batched, const Place& place,
                               std::vector<Reshape>& reshapes) {
  if (entry.name().empty()) return place.refuse("name", "every input and output needs one");
  const auto refuse = [&](std::string_view field, std::string_view why) {
    return place.refuse(field, fmt::format("tensor {} {}", quote(entry.name()), why));
  };
  if (entry.data_type() == inference::TYPE_INVALID ||
      !inference::DataType_IsValid(entry.data_type())) {
    return refuse("data_type", "needs a type, such as TYPE_FP32");
  }
  const Result<Shape> outer = read_shape(entry.dims(), batched);
  if (!outer) return refuse("dims", outer.error().message);
  if (entry.has_reshape()) {
    const Result<Shape> inner = read_shape(entry.reshape().shape(), batched);
    if (!inner) return refuse("reshape", inner.error().message);
    const std::optional<Shape> stretches = fixed_stretches(*outer);
    if (!stretches || stretches != fixed_stretches(*inner)) {
      return refuse("reshape",
                    fmt::format("cannot go from {} to {}: both need as many -1s, and as many "
                                "elements before, between and after them",
                                rateio::to_string(*outer), rateio::to_string(*inner)));
    }
    reshapes.push_back({entry.name(), *outer, *inner});
  }
  return TensorSpec{entry.name(), static_cast<DataType>(entry.data_type()), *outer};
}

template <typename Entry>
Result<std::vector<TensorSpec>> read_tensors(
    const google::protobuf::RepeatedPtrField<Entry>& entries, std::string_view list, bool batched,
    const Place& top, std::vector<Reshape>& reshapes) {
  std::vector<TensorSpec> specs;
  std::set<std::string_view> names;
  for (int i = 0; i < entries.size(); ++i) {
    const Place place = top.inside(list, i);
    specs.push_back(RATEIO_TRY(read_tensor(entries[i], batched, place, reshapes)));
    if (!names.insert(entries[i].name()).second) {
      return place.refuse("name", fmt::format("{} {} is listed twice", list, quote(specs[i].name)));
    }
  }
  return specs;
}

}  // namespace

Result<> read_triton_tensors(const TritonReading& reading) {
  const auto& [message, top, folder, file, options] = reading;
  const int rows = message.max_batch_size();
  if (rows < 0 || std::cmp_greater(rows, kLargestBatch)) {
    return top.refuse("max_batch_size",
                      fmt::format("must be from 0 to {}, not {}", kLargestBatch, rows));
  }
  if (message.has_max_batch_size() || message.input_size() > 0 || message.output_size() > 0) {
    file.config.max_batch_size = rows;
  }
  Signature& signature = file.config.signature;
  signature.inputs =
      RATEIO_TRY(read_tensors(message.input(), "input", rows > 0, top, options.reshapes.inputs));
  signature.outputs =
      RATEIO_TRY(read_tensors(message.output(), "output", rows > 0, top, options.reshapes.outputs));
  for (int i = 0; i < message.input_size(); ++i) {
    signature.inputs[i].is_optional = message.input(i).optional();
  }
  return {};
}

}  // namespace rateio::config
