#include "base/buffer.h"

#include <algorithm>
#include <array>

#include "base/check.h"

namespace rateio {

Buffer Buffer::allocate(size_t size) {
  struct alignas(std::max_align_t) Block {
    std::array<char, sizeof(std::max_align_t)> bytes;
  };
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): the array form allocates once
  auto blocks = std::make_shared_for_overwrite<Block[]>((size + kPadding) / sizeof(Block) + 1);
  char* data = reinterpret_cast<char*>(blocks.get());
  std::fill_n(data + size, kPadding, '\0');
  return {std::move(blocks), data, size};
}

Buffer Buffer::copy_of(std::string_view bytes) {
  Buffer buffer = allocate(bytes.size());
  std::ranges::copy(bytes, buffer.data());
  return buffer;
}

Buffer Buffer::adopt(std::string bytes) {
  const auto owner = std::make_shared<std::string>(std::move(bytes));
  return {owner, owner->data(), owner->size()};
}

Buffer Buffer::slice(size_t offset, size_t size) const {
  RATEIO_CHECK(offset <= size_ && size <= size_ - offset);
  return {owner_, data_ + offset, size};
}

}  // namespace rateio
