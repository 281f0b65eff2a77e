#include "wire/raw_request.h"

#include <algorithm>

#include "base/text.h"

namespace rateio::wire {

Result<InferRequest> decode_raw_request(const Buffer& body, const Signature& signature,
                                        bool batched) {
  if (signature.inputs.size() != 1) {
    return fail(Code::kInvalid,
                "a body with no JSON header needs a model of one input; this has {}",
                signature.inputs.size());
  }
  const TensorSpec& spec = signature.inputs.front();
  Shape shape = spec.shape;
  Buffer data = body;
  if (spec.type == DataType::kBytes) {
    std::ranges::replace(shape, kDynamic, 1);
    std::string element;
    append_string(element, body.view());
    data = Buffer::adopt(std::move(element));
  } else if (const auto unknowns = std::ranges::count(shape, kDynamic); unknowns > 0) {
    if (unknowns > (batched ? 2 : 1)) {
      return fail(Code::kInvalid,
                  "the size of a body with no JSON header cannot settle the shape {} of input {}",
                  rateio::to_string(shape), quote(spec.name));
    }
    if (unknowns == 2) shape.front() = 1;
    int64_t& unknown = *std::ranges::find(shape, kDynamic);
    unknown = 1;
    const size_t stride = RATEIO_TRY(count_elements(shape)) * element_size(spec.type);
    unknown = static_cast<int64_t>(std::max<size_t>(1, body.size() / std::max<size_t>(1, stride)));
  }
  InferRequest request{.binary_outputs = true};
  request.inputs.push_back(RATEIO_TRY(make_tensor(spec.name, spec.type, shape, data)));
  return request;
}

}  // namespace rateio::wire
