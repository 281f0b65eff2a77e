#include "backend/batch.h"

#include <algorithm>

#include "base/text.h"

namespace rateio::backend {
namespace {

using Members = std::span<const Tensors* const>;

int64_t rows_of(const Tensors& member) { return member.front().shape.front(); }

Result<Tensor> join(Members members, size_t input) {
  Tensor joined = (*members.front())[input];
  size_t size = 0;
  int64_t rows = 0;
  for (const Tensors* member : members) {
    const Tensor& part = (*member)[input];
    if (part.shape.empty() ||
        !std::ranges::equal(std::span(part.shape).subspan(1), std::span(joined.shape).subspan(1))) {
      return fail(Code::kInternal, "input {} differs in shape within a batch", quote(part.name));
    }
    size += part.data.size();
    rows += part.shape.front();
  }
  joined.shape.front() = rows;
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

}  // namespace

Result<std::vector<Tensors>> run_batch(Members members, const RunModel& run) {
  std::vector<Tensors> answers(members.size());
  if (members.size() == 1) {
    answers.front() = RATEIO_TRY(run(*members.front()));
    return answers;
  }
  Tensors inputs;
  for (size_t i = 0; i < members.front()->size(); ++i)
    inputs.push_back(RATEIO_TRY(join(members, i)));
  const Tensors outputs = RATEIO_TRY(run(inputs));
  for (const Tensor& output : outputs) RATEIO_TRY(part(output, members, rows_of(inputs), answers));
  return answers;
}

}  // namespace rateio::backend
