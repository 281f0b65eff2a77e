#include "backend/batch.h"

#include <algorithm>

#include "backend/memory.h"
#include "base/text.h"

namespace rateio::backend {
namespace {

using Members = std::span<const Tensors* const>;

int64_t rows_of(const Tensors& member) { return member.front().shape.front(); }

bool same_row_shape(const Shape& a, const Shape& b) {
  return !a.empty() && !b.empty() &&
         std::ranges::equal(std::span(a).subspan(1), std::span(b).subspan(1));
}

// The shape of one input for the whole batch, with `axes` brought to `length`.
Result<Shape> joined_shape(Members members, size_t input, std::span<const uint32_t> axes = {},
                           int64_t length = 0) {
  Shape joined = with_length((*members.front())[input].shape, axes, length);
  for (const Tensors* member : members.subspan(1)) {
    const Tensor& part = (*member)[input];
    if (!same_row_shape(axes.empty() ? part.shape : with_length(part.shape, axes, length),
                        joined)) {
      return fail(Code::kInternal, "input {} differs in shape within a batch", quote(part.name));
    }
    joined.front() += part.shape.front();
  }
  return joined;
}

size_t joined_size(Members members, size_t input) {
  size_t size = 0;
  for (const Tensors* member : members) size += (*member)[input].data.size();
  return size;
}

Result<Tensor> join(Members members, size_t input) {
  Tensor joined = (*members.front())[input];
  joined.shape = RATEIO_TRY(joined_shape(members, input));
  const size_t size = joined_size(members, input);
  RATEIO_TRY(Meter::charge(size));
  joined.data = Buffer::allocate(size);
  char* out = joined.data.data();
  for (const Tensors* member : members)
    out = std::ranges::copy((*member)[input].data.view(), out).out;
  return joined;
}

// The size in bytes of the first `count` elements of `data`.
size_t prefix_size(DataType type, std::string_view data, size_t count) {
  if (type != DataType::kBytes) return count * element_size(type);
  std::string_view rest = data;
  for (size_t i = 0; i < count; ++i) take_string(rest);
  return data.size() - rest.size();
}

Result<> part(const Tensor& output, Members members, int64_t rows, std::vector<Tensors>& answers) {
  if (output.shape.empty() || output.shape.front() != rows) {
    return fail(Code::kUnsupported, "a batch of {} rows gives output {} the shape {}", rows,
                quote(output.name), to_string(output.shape));
  }
  const size_t row_elements = RATEIO_TRY(count_elements(output.shape)) / rows;
  size_t offset = 0;
  for (size_t i = 0; i < members.size(); ++i) {
    Tensor& share = answers[i].emplace_back(output);
    share.shape.front() = rows_of(*members[i]);
    const size_t size = prefix_size(output.type, output.data.view().substr(offset),
                                    row_elements * share.shape.front());
    share.data = output.data.slice(offset, size);
    offset += size;
  }
  return {};
}

Result<std::vector<Tensors>> run_and_part(const Tensors& inputs, Members members,
                                          const RunModel& run) {
  std::vector<Tensors> answers(members.size());
  const Tensors outputs = RATEIO_TRY(run(inputs));
  for (const Tensor& output : outputs) RATEIO_TRY(part(output, members, rows_of(inputs), answers));
  return answers;
}

bool need_padding(Members members) {
  return std::ranges::any_of(members, [&](const Tensors* member) {
    return !std::ranges::equal(*member, *members.front(), same_row_shape, &Tensor::shape,
                               &Tensor::shape);
  });
}

Result<Tensor> join_padded(Members members, size_t input, const Padding& padding, int64_t length) {
  const Padding::Rule& rule = padding.inputs[input];
  if (rule.axes.empty()) return join(members, input);
  Tensor joined = (*members.front())[input];
  joined.shape = RATEIO_TRY(joined_shape(members, input, rule.axes, length));
  size_t added = RATEIO_TRY(count_elements(joined.shape));
  for (const Tensors* member : members) added -= RATEIO_TRY(count_elements((*member)[input].shape));
  const size_t own_size = joined_size(members, input);
  const size_t size = own_size + added * rule.fill.size();
  if (size > std::max(kAlwaysPaddedSize, kMostPaddedGrowth * own_size)) {
    return fail(Code::kTooLarge, "padding would make input {} more than {} times as large",
                quote(joined.name), kMostPaddedGrowth);
  }
  RATEIO_TRY(Meter::charge(size));
  std::string bytes;
  bytes.reserve(size);
  for (const Tensors* member : members) {
    append_resized(bytes, (*member)[input], rule, length, padding.left);
  }
  joined.data = Buffer::adopt(std::move(bytes));
  return joined;
}

Result<> trim(Tensor& output, const Padding::Rule& rule, int64_t from, int64_t to, bool left) {
  for (const uint32_t axis : rule.axes) {
    if (axis < output.shape.size() && output.shape[axis] == from) continue;
    return fail(
        Code::kUnsupported,
        "output {} cannot be trimmed along axis {}: inputs of length {} give it the shape {}",
        quote(output.name), axis, from, to_string(output.shape));
  }
  if (rule.axes.empty() || from == to) return {};
  const size_t size = output.data.size() / from * to;
  RATEIO_TRY(Meter::charge(size));
  std::string bytes;
  bytes.reserve(size);
  append_resized(bytes, output, rule, to, left);
  output.shape = with_length(std::move(output.shape), rule.axes, to);
  output.data = Buffer::adopt(std::move(bytes));
  return {};
}

Result<std::vector<Tensors>> run_padded(Members members, const RunModel& run,
                                        const Padding& padding) {
  std::vector<int64_t> lengths;
  for (const Tensors* member : members) {
    const std::optional<int64_t> length = length_of(padding, *member);
    if (!length) return fail(Code::kInternal, "a member of the batch cannot be padded");
    lengths.push_back(*length);
  }
  const int64_t longest = std::ranges::max(lengths);
  Tensors inputs;
  for (size_t i = 0; i < padding.inputs.size(); ++i) {
    inputs.push_back(RATEIO_TRY(join_padded(members, i, padding, longest)));
  }
  std::vector<Tensors> answers = RATEIO_TRY(run_and_part(inputs, members, run));
  for (size_t member = 0; member < members.size(); ++member) {
    for (size_t i = 0; i < padding.outputs.size(); ++i) {
      RATEIO_TRY(
          trim(answers[member][i], padding.outputs[i], longest, lengths[member], padding.left));
    }
  }
  return answers;
}

}  // namespace

Result<std::vector<Tensors>> run_batch(Members members, const RunModel& run,
                                       const Padding* padding) {
  if (members.size() == 1) {
    std::vector<Tensors> answers(1);
    answers.front() = RATEIO_TRY(run(*members.front()));
    return answers;
  }
  for (const Tensors* member : members) {
    if (!std::ranges::equal(*member, *members.front(), {}, &Tensor::name, &Tensor::name)) {
      return fail(Code::kInternal, "the members of a batch leave out different inputs");
    }
  }
  if (padding != nullptr && need_padding(members)) return run_padded(members, run, *padding);
  Tensors inputs;
  for (size_t i = 0; i < members.front()->size(); ++i)
    inputs.push_back(RATEIO_TRY(join(members, i)));
  return run_and_part(inputs, members, run);
}

}  // namespace rateio::backend
