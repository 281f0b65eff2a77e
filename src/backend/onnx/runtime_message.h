#pragma once

#include <string>
#include <string_view>

namespace rateio::backend::onnx {

// An error from ONNX Runtime, less the source locations and C++ signatures that it embeds.
std::string readable(std::string_view message);

// Whether the error lies with the machine rather than with the request.
bool blames_the_device(std::string_view message);

// Whether it is that the host or a card had no memory left.
bool is_out_of_memory(std::string_view message);

}  // namespace rateio::backend::onnx
