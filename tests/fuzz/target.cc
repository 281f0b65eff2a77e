#include "target.h"

#include <fstream>

#include "base/text.h"

namespace rateio::fuzz {

std::vector<std::string_view> pieces(std::string_view input) {
  const size_t size = 1 + input.size() % 13 + input.size() / 64;
  std::vector<std::string_view> all;
  for (size_t at = 0; at < input.size(); at += size) all.push_back(input.substr(at, size));
  return all;
}

std::filesystem::path write(const std::string& name, std::string_view bytes) {
  std::filesystem::path file = scratch() / name;
  if (name.contains('/')) std::filesystem::create_directories(file.parent_path());
  // Some file systems start writing to the disk when a file is overwritten.
  std::filesystem::remove(file);
  RATEIO_CHECK(std::ofstream(file, std::ios::binary) << bytes << std::flush);
  return file;
}

void check_message(std::string_view message) {
  RATEIO_CHECK(!message.empty());
  if (!is_utf8(message)) check_failed(("is_utf8: " + printable(message)).c_str());
}

void check_tensor(const Tensor& tensor) {
  const size_t count = sure(count_elements(tensor.shape));
  const std::string copy(tensor.data.view());
  std::string_view rest = copy;
  if (tensor.type != DataType::kBytes) {
    RATEIO_CHECK(rest.size() == count * element_size(tensor.type));
    return;
  }
  for (size_t i = 0; i < count; ++i) {
    RATEIO_CHECK(rest.size() >= 4 && load_element<uint32_t>(rest, 0) <= rest.size() - 4);
    take_string(rest);
  }
  RATEIO_CHECK(rest.empty());
}

std::string joined(std::span<const Buffer> buffers) {
  std::string all;
  for (const Buffer& buffer : buffers) all += buffer.view();
  return all;
}

}  // namespace rateio::fuzz
