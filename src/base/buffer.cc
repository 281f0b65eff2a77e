#include "base/buffer.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/check.h"

namespace rateio {

Buffer Buffer::allocate(size_t size) {
  // calloc leaves alone pages that are fresh from the kernel, so they take no memory until filled.
  constexpr size_t kLarge = 1 << 20;
  if (size >= kLarge) {
    char* data = static_cast<char*>(std::calloc(size + kPadding, 1));
    if (data == nullptr) throw std::bad_alloc();
    return {std::shared_ptr<void>(data, std::free), data, size};
  }
  struct alignas(std::max_align_t) Block {
    std::array<char, sizeof(std::max_align_t)> bytes;
  };
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): the array form allocates once
  auto blocks = std::make_shared_for_overwrite<Block[]>((size + kPadding) / sizeof(Block) + 1);
  char* data = reinterpret_cast<char*>(blocks.get());
  // The heap hands out what earlier requests left in it.
  std::fill_n(data, size + kPadding, '\0');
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
