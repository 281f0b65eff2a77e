#include "wire/json_response.h"

#include <fmt/compile.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace rateio::wire {
namespace {

// "-1.7976931348623157e+308," is the longest.
constexpr size_t kLongestElement = 26;

char* write_text(char* out, std::string_view text) { return std::ranges::copy(text, out).out; }

// Writes significand * 10^-decimals, for 1 to 15 decimals and a value under 10^7. It has no branch
// on the number's length, which a processor cannot predict, and may write 24 bytes in all.
char* write_decimal(char* out, uint32_t significand, int decimals) {
  // Split the last eight digits into two lanes of four, then four of two, then eight of one.
  const uint64_t low = significand % 100'000'000;
  const uint64_t fours = low / 10'000 | (low % 10'000) << 32;
  const uint64_t hundreds = (fours * 10'486 >> 20) & 0x7F'0000'007F;
  const uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
  const uint64_t tens = (twos * 103 >> 10) & 0x000F'000F'000F'000F;
  const uint64_t ones = tens | (twos - 10 * tens) << 8;
  const uint64_t ninth = uint64_t{significand / 100'000'000} << 56;
  // Sixteen characters, with leading zeros.
  constexpr uint64_t kZeros = 0x3030'3030'3030'3030;
  const __uint128_t digits = __uint128_t{ones + kZeros} << 64 | (ninth + kZeros);

  const int whole = std::max(1, fmt::detail::count_digits(significand) - decimals);
  store_element(out, 0, static_cast<uint64_t>(digits >> 8 * (16 - decimals - whole)));
  out[whole] = '.';
  store_element(out + whole + 1, 0, digits >> 8 * (16 - decimals));
  return out + whole + 1 + decimals;
}

template <typename T>
[[gnu::noinline]] char* write_any_float(char* out, T value) {
  if (std::isnan(value)) return write_text(out, "NaN");
  if (std::isinf(value)) return write_text(out, value > 0 ? "Infinity" : "-Infinity");
  char* end = fmt::format_to(out, FMT_COMPILE("{}"), value);
  // Readers would take "1" for an integer, and lose the sign of "-0".
  const bool is_whole = std::none_of(out, end, [](char c) { return c == '.' || c == 'e'; });
  return is_whole ? write_text(end, ".0") : end;
}

// The shortest digits that read back as the same value.
template <typename T>
char* write_float(char* out, T value) {
  if constexpr (std::is_same_v<T, float>) {
    // fmt's general layout code takes longer than finding the digits does.
    if (const float size = std::abs(value); size >= 1e-4F && size < 1e7F) {
      if (const auto [significand, exponent] = fmt::detail::dragonbox::to_decimal(size);
          exponent < 0) {
        *out = '-';
        return write_decimal(out + int{value < 0}, significand, -exponent);
      }
    }
  }
  return write_any_float(out, value);
}

template <typename T>
char* write_element(char* out, T value) {
  if constexpr (std::is_same_v<T, bool>) {
    return write_text(out, value ? "true" : "false");
  } else if constexpr (std::is_integral_v<T>) {
    return fmt::format_to(out, FMT_COMPILE("{}"), +value);
  } else if constexpr (std::is_floating_point_v<T>) {
    return write_float(out, value);
  } else {
    return write_float(out, static_cast<float>(static_cast<double>(value)));
  }
}

// Each element is followed by a comma.
template <typename T>
[[gnu::flatten]] char* write_elements(char* out, std::string_view data) {
  for (size_t i = 0; i < data.size() / sizeof(T); ++i) {
    out = write_element(out, load_element<T>(data, i));
    *out++ = ',';
  }
  return out;
}

template <typename T>
void append_elements(std::string& json, std::string_view data) {
  const size_t count = data.size() / sizeof(T);
  const size_t start = json.size();
  json.resize_and_overwrite(start + count * kLongestElement, [&](char* text, size_t) {
    return write_elements<T>(text + start, data) - text;
  });
}

void close_list(std::string& json) {
  if (json.back() == ',') json.pop_back();
  json += ']';
}

Result<> append_data(std::string& json, const Tensor& tensor) {
  json += R"(,"data":[)";
  if (tensor.type == DataType::kBytes) {
    for (std::string_view rest = tensor.data.view(); !rest.empty(); json += ',') {
      const std::string_view element = take_string(rest);
      if (!is_utf8(element)) {
        return fail(Code::kInvalid,
                    "output {} is not UTF-8, so JSON cannot carry it; ask for it as binary data",
                    quote(tensor.name));
      }
      append_json_string(json, element);
    }
  } else {
    visit_element(tensor.type,
                  [&]<typename T>(T) { append_elements<T>(json, tensor.data.view()); });
  }
  close_list(json);
  return {};
}

}  // namespace

void append_json_string(std::string& out, std::string_view text) {
  out += '"';
  for (const char c : text) {
    if (static_cast<unsigned char>(c) < 0x20) {
      out += fmt::format("\\u{:04x}", static_cast<int>(c));
      continue;
    }
    if (c == '"' || c == '\\') out += '\\';
    out += c;
  }
  out += '"';
}

Result<> append_json_tensor(std::string& json, const Tensor& tensor, bool binary) {
  json += R"({"name":)";
  append_json_string(json, tensor.name);
  json.append(R"(,"datatype":")").append(to_string(tensor.type)).append(R"(","shape":[)");
  for (const int64_t dimension : tensor.shape) json.append(std::to_string(dimension)) += ',';
  close_list(json);
  if (binary) {
    json.append(R"(,"parameters":{"binary_data_size":)")
        .append(std::to_string(tensor.data.size())) += '}';
  } else {
    RATEIO_TRY(append_data(json, tensor));
  }
  json += '}';
  return {};
}

Result<std::vector<Buffer>> encode_json_response(const InferResponse& response) {
  int64_t elements = 0;
  for (const auto& [tensor, binary] : response.outputs) {
    if (binary) continue;
    elements +=
        static_cast<int64_t>(tensor.data.size() / std::max<size_t>(1, element_size(tensor.type)));
  }
  if (elements > kMaxJsonElements) {
    return fail(
        Code::kInvalid,
        "the answer has {} elements, and the limit as JSON is {}; ask for it as binary data",
        elements, kMaxJsonElements);
  }
  std::vector<Buffer> parts(1);
  std::string json;
  json.reserve(768);
  json += R"({"model_name":)";
  append_json_string(json, response.model);
  json.append(R"(,"model_version":")").append(std::to_string(response.version)) += '"';
  if (!response.id.empty()) {
    json += R"(,"id":)";
    append_json_string(json, response.id);
  }
  json += R"(,"outputs":[)";
  for (const auto& [tensor, binary] : response.outputs) {
    RATEIO_TRY(append_json_tensor(json, tensor, binary));
    json += ',';
    if (binary) parts.push_back(tensor.data);
  }
  close_list(json);
  json += '}';
  parts.front() = Buffer::adopt(std::move(json));
  return parts;
}

}  // namespace rateio::wire
