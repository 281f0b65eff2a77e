#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace rateio {

// A share in a run of bytes. Copies and slices are cheap and keep the bytes alive, on any thread.
// Whoever allocates a buffer fills it before sharing it; after that nobody writes to it.
class Buffer {
 public:
  // This many bytes past the end of an allocated buffer may be read, as SIMD parsers do.
  static constexpr size_t kPadding = 64;

  Buffer() = default;
  // Bytes that `owner` keeps alive.
  Buffer(std::shared_ptr<const void> owner, char* data, size_t size)
      : owner_(std::move(owner)), data_(data), size_(size) {}

  // Full of zeros, and aligned for every element type.
  static Buffer allocate(size_t size);
  static Buffer copy_of(std::string_view bytes);
  static Buffer adopt(std::string bytes);

  char* data() const { return data_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::string_view view() const { return {data_, size_}; }

  // Requires the range to lie within this buffer.
  Buffer slice(size_t offset, size_t size) const;

 private:
  std::shared_ptr<const void> owner_;
  char* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace rateio
