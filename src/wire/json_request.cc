#include "wire/json_request.h"

#include <fast_float/fast_float.h>
#include <simdjson.h>

#include <cmath>
#include <utility>

#include "base/text.h"
#include "wire/plain_float.h"

namespace rateio::wire {
namespace {

namespace json = simdjson::ondemand;

static_assert(Buffer::kPadding >= simdjson::SIMDJSON_PADDING);

// A thread keeps its parser's memory between requests, unless a large body made it grow.
constexpr size_t kLargestKeptParser = size_t{8} << 20;

std::unexpected<Error> broken(simdjson::error_code error) {
  if (error == simdjson::MEMALLOC) {
    return fail(Code::kInternal, "the server ran out of memory for this request");
  }
  std::string_view reason = simdjson::error_message(error);
  reason = trim(reason.substr(reason.find(':') + 1));
  if (error == simdjson::TAPE_ERROR || error == simdjson::INCOMPLETE_ARRAY_OR_OBJECT) {
    reason = "a comma, colon, bracket or brace is missing or left over";
  }
  return fail(Code::kInvalid, "the request is not valid JSON: {}", reason);
}

// `expectation` is the message for a value of the wrong kind.
template <typename T>
Result<T> get(simdjson::simdjson_result<T> result, std::string_view expectation = {}) {
  const simdjson::error_code error = result.error();
  if (error == simdjson::SUCCESS) return std::move(result).value_unsafe();
  const bool wrong_kind = error == simdjson::INCORRECT_TYPE || error == simdjson::NUMBER_ERROR ||
                          error == simdjson::NUMBER_OUT_OF_RANGE || error == simdjson::BIGINT_ERROR;
  if (wrong_kind && !expectation.empty()) return fail(Code::kInvalid, "{}", expectation);
  return broken(error);
}

// Calls `visit(key, value)` for each field. Many clients write null for "absent", so skip those.
template <typename Visit>
Result<> for_each_field(json::object& object, Visit visit) {
  for (auto entry : object) {
    json::field field = RATEIO_TRY(get(std::move(entry)));
    const std::string_view key = RATEIO_TRY(get(field.unescaped_key()));
    if (!RATEIO_TRY(
            get(field.value().is_null(), "the request is not valid JSON: a word is misspelt"))) {
      RATEIO_TRY(visit(key, field.value()));
    }
  }
  return {};
}

template <typename Visit>
Result<> for_each_item(json::value value, std::string_view expectation, Visit visit) {
  json::array array = RATEIO_TRY(get(value.get_array(), expectation));
  for (auto item : array) RATEIO_TRY(visit(RATEIO_TRY(get(item))));
  return {};
}

template <typename Set>
Result<> read_parameters(json::value parameters, Set set) {
  json::object object =
      RATEIO_TRY(get(parameters.get_object(), "\"parameters\" must be an object"));
  return for_each_field(object, [&](std::string_view name, json::value value) -> Result<> {
    if (bool flag = false; value.get(flag) == simdjson::SUCCESS) return set(name, flag);
    if (uint64_t number = 0; value.get(number) == simdjson::SUCCESS) return set(name, number);
    if (int64_t number = 0; value.get(number) == simdjson::SUCCESS) return set(name, number);
    if (double number = 0; value.get(number) == simdjson::SUCCESS) return set(name, number);
    if (RATEIO_TRY(get(value.type())) != json::json_type::string)
      return set(name, std::monostate());
    return set(name, RATEIO_TRY(get(value.get_string())));
  });
}

// Faster than simdjson on the 17 digits that clients send, and rounds a float only once. It
// also takes NaN and Infinity, which JSON lacks but Triton and its clients use.
template <typename Float>
[[gnu::flatten, gnu::noinline]] bool read_magnitude(std::string_view token, Float& number) {
  if (token.starts_with('-')) return false;
  constexpr fast_float::parse_options kOptions(fast_float::chars_format::json_or_infnan);
  const auto [end, error] =
      fast_float::from_chars_advanced(token.begin(), token.end(), number, kOptions);
  // A number too small for the type is rounded to zero, like any other to its nearest.
  const bool valid =
      error == std::errc() || (error == std::errc::result_out_of_range && number == 0);
  return valid && (end == token.end() || trim({end, token.end()}).empty());
}

template <typename Float>
bool read_float(json::value value, Float& number) {
  std::string_view token = value.raw_json_token();
  if (token.empty()) return false;
  // A tensor's signs are random, so a branch on one would be mispredicted half of the time. GCC
  // makes one of a comparison with '-', but not of this.
  const int negative = ((static_cast<uint8_t>(token.front()) ^ '-') - 1) >> 8 & 1;
  token.remove_prefix(negative);
  const auto plain = std::is_same_v<Float, float> ? read_plain_float(token) : std::nullopt;
  if (plain) {
    number = *plain;
  } else if (!read_magnitude(token, number)) {
    return false;
  }
  number *= static_cast<Float>(1 - 2 * negative);
  return true;
}

// False if the value is not a T, or is beyond T's range.
template <typename T>
bool read_element(json::value value, T& element) {
  if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, std::string_view>) {
    return value.get(element) == simdjson::SUCCESS;
  } else if constexpr (std::is_integral_v<T>) {
    std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t> wide = 0;
    if (value.get(wide) != simdjson::SUCCESS || !std::in_range<T>(wide)) return false;
    element = static_cast<T>(wide);
    return true;
  } else if constexpr (std::is_floating_point_v<T>) {
    return read_float(value, element);
  } else {
    double wide = 0;
    if (!read_float(value, wide)) return false;
    element = static_cast<T>(wide);
    return !std::isinf(static_cast<double>(element)) || std::isinf(wide);
  }
}

// Reads a tensor's "data", flat or nested, handing each element and its index to `store`.
template <typename T, typename Store>
struct DataReader {
  const Tensor& tensor;
  Store store;
  size_t count = 0;

  Result<> read(json::value value, size_t depth) {
    json::array array;
    if (value.get(array) != simdjson::SUCCESS) return read_one(value) ? Result<>() : refuse(value);
    if (depth == kMaxRank) {
      return fail(Code::kInvalid, "input {}: \"data\" is nested deeper than the limit of {}",
                  quote(tensor.name), kMaxRank);
    }
    std::optional<size_t> item_size;
    for (auto entry : array) {
      const size_t before = count;
      json::value item;
      if (const auto error = std::move(entry).get(item)) return broken(error);
      if (!read_one(item)) RATEIO_TRY(read(item, depth + 1));
      if (std::exchange(item_size, count - before).value_or(count - before) != count - before) {
        return fail(Code::kInvalid,
                    R"(input {}: the rows of "data" differ in length, at element {})",
                    quote(tensor.name), before);
      }
    }
    return {};
  }

  [[gnu::flatten, gnu::always_inline]] bool read_one(json::value value) {
    T element{};
    if (!read_element(value, element)) return false;
    store(count++, element);
    return true;
  }

  Result<> refuse(json::value value) const {
    const std::string_view token = trim(value.raw_json_token());
    const bool is_text = token.size() >= 2 && token.starts_with('"');
    const std::string shown =
        is_text ? "the text " + quote(token.substr(1, token.size() - 2)) : quote(token);
    return fail(Code::kInvalid, "input {}: element {} of \"data\", {}, is not a valid {}",
                quote(tensor.name), count, shown, to_string(tensor.type));
  }
};

Result<Buffer> read_data(json::value data, const Tensor& tensor, size_t json_size) {
  const Result<size_t> expected = count_elements(tensor.shape);
  if (!expected) {
    return fail(Code::kInvalid, "input {}: {}", quote(tensor.name), expected.error().message);
  }
  const auto read_all = [&]<typename T>(T, auto store) -> Result<> {
    DataReader<T, decltype(store)> reader{tensor, store};
    RATEIO_TRY(reader.read(data, 0));
    if (reader.count == *expected) return {};
    return fail(Code::kInvalid, "input {}: shape {} needs {} elements but \"data\" has {}",
                quote(tensor.name), rateio::to_string(tensor.shape), *expected, reader.count);
  };
  if (tensor.type == DataType::kBytes) {
    std::string bytes;
    RATEIO_TRY(read_all(std::string_view(),
                        [&](size_t, std::string_view element) { append_string(bytes, element); }));
    return Buffer::adopt(std::move(bytes));
  }
  // An element takes two characters or more, so a shape that claims more allocates no more.
  const size_t capacity = std::min(*expected, json_size / 2);
  Buffer buffer = Buffer::allocate(capacity * element_size(tensor.type));
  RATEIO_TRY(visit_element(tensor.type, [&]<typename T>(T zero) {
    return read_all(zero, [out = buffer.data(), capacity](size_t index, T element) {
      if (index < capacity) store_element(out, index, element);
    });
  }));
  return buffer;
}

Result<Shape> read_shape(json::value value) {
  constexpr std::string_view kExpectation =
      "an input's \"shape\" must be an array of 64-bit integers";
  Shape shape;
  shape.reserve(4);
  RATEIO_TRY(for_each_item(value, kExpectation, [&](json::value item) -> Result<> {
    if (shape.size() == kMaxRank) {
      return fail(Code::kInvalid, "an input's shape passes the limit of {} dimensions", kMaxRank);
    }
    shape.push_back(RATEIO_TRY(get(item.get_int64(), kExpectation)));
    return {};
  }));
  return shape;
}

// One entry of "inputs". Its fields may come in any order.
class InputReader {
 public:
  explicit InputReader(size_t json_size) : json_size_(json_size) {}

  // Takes the input's share off the front of `binary`, if it has one.
  Result<Tensor> read(json::value value, Buffer& binary) {
    json::object object = RATEIO_TRY(get(value.get_object(), "each input must be an object"));
    RATEIO_TRY(for_each_field(
        object, [&](std::string_view key, json::value field) { return read_field(key, field); }));
    if (!name_) return fail(Code::kInvalid, "an input has no \"name\"");
    if (!datatype_ || !shape_) {
      return fail(Code::kInvalid, "input {} has no \"{}\"", quote(*name_),
                  shape_ ? "datatype" : "shape");
    }
    if (has_data_ == binary_size_.has_value()) {
      return fail(Code::kInvalid,
                  R"(input {} needs either "data" or the parameter "binary_data_size")",
                  quote(*name_));
    }
    if (binary_size_) return take_binary(binary);
    if (!tensor_) {
      std::ignore = RATEIO_TRY(get(object.reset()));
      RATEIO_TRY(read_tensor(RATEIO_TRY(get(object.find_field("data")))));
    }
    return std::move(*tensor_);
  }

 private:
  Result<> read_field(std::string_view key, json::value value) {
    if ((key == "name" && name_) || (key == "datatype" && datatype_) ||
        (key == "shape" && shape_) || (key == "data" && has_data_)) {
      return fail(Code::kInvalid, R"(an input has "{}" twice)", key);
    }
    if (key == "name") {
      name_ = RATEIO_TRY(get(value.get_string(), "an input's \"name\" must be a string"));
    } else if (key == "datatype") {
      datatype_ = RATEIO_TRY(get(value.get_string(), "an input's \"datatype\" must be a string"));
    } else if (key == "shape") {
      shape_ = RATEIO_TRY(read_shape(value));
    } else if (key == "data") {
      has_data_ = true;
      if (name_ && datatype_ && shape_) return read_tensor(value);
    } else if (key == "parameters") {
      return read_parameters(
          value, [&](std::string_view name, const Parameter& parameter) -> Result<> {
            if (name != "binary_data_size") return refuse_shared_memory(name);
            const auto* size = std::get_if<uint64_t>(&parameter);
            if (size == nullptr)
              return fail(Code::kInvalid, "\"binary_data_size\" must be a number of bytes");
            binary_size_ = *size;
            return {};
          });
    }
    return {};
  }

  Result<> read_tensor(json::value data) {
    tensor_ =
        Tensor{std::string(*name_), RATEIO_TRY(input_type(*name_, *datatype_)), std::move(*shape_)};
    tensor_->data = RATEIO_TRY(read_data(data, *tensor_, json_size_));
    return {};
  }

  Result<Tensor> take_binary(Buffer& binary) {
    const size_t size = *binary_size_;
    if (size > binary.size()) {
      return fail(Code::kInvalid,
                  "input {} has a binary_data_size of {} but only {} bytes are left in the body; "
                  "Inference-Header-Content-Length must give the size of the JSON",
                  quote(*name_), size, binary.size());
    }
    const DataType type = RATEIO_TRY(input_type(*name_, *datatype_));
    Buffer data = binary.slice(0, size);
    binary = binary.slice(size, binary.size() - size);
    return make_tensor(std::string(*name_), type, std::move(*shape_), std::move(data));
  }

  size_t json_size_;
  std::optional<std::string_view> name_;
  std::optional<std::string_view> datatype_;
  std::optional<Shape> shape_;
  std::optional<size_t> binary_size_;
  bool has_data_ = false;
  std::optional<Tensor> tensor_;
};

Result<RequestedOutput> read_output(json::value value) {
  RequestedOutput output;
  json::object object =
      RATEIO_TRY(get(value.get_object(), "each output must be an object with a \"name\""));
  RATEIO_TRY(for_each_field(object, [&](std::string_view key, json::value field) -> Result<> {
    if (key == "name") {
      output.name = RATEIO_TRY(get(field.get_string(), "an output's \"name\" must be a string"));
    } else if (key == "parameters") {
      return read_parameters(field, [&](std::string_view name, const Parameter& parameter) {
        return set_parameter(output, name, parameter);
      });
    }
    return {};
  }));
  return output;
}

Result<InferRequest> read_request(json::document& document, size_t json_size, Buffer binary) {
  InferRequest request;
  json::object object = RATEIO_TRY(
      get(document.get_object(), "the request must be a JSON object, such as {\"inputs\": [...]}"));
  bool has_inputs = false;
  RATEIO_TRY(for_each_field(object, [&](std::string_view key, json::value value) -> Result<> {
    has_inputs = has_inputs || key == "inputs";
    if (key == "id") {
      RATEIO_TRY(set_id(request, RATEIO_TRY(get(value.get_string(), "\"id\" must be a string"))));
    } else if (key == "parameters") {
      return read_parameters(value, [&](std::string_view name, const Parameter& parameter) {
        return set_parameter(request, name, parameter);
      });
    } else if (key == "inputs") {
      return for_each_item(value, "\"inputs\" must be an array", [&](json::value item) -> Result<> {
        request.inputs.push_back(RATEIO_TRY(InputReader(json_size).read(item, binary)));
        return check_tensor_count(request.inputs.size());
      });
    } else if (key == "outputs") {
      return for_each_item(value, "\"outputs\" must be an array",
                           [&](json::value item) -> Result<> {
                             request.outputs.push_back(RATEIO_TRY(read_output(item)));
                             return check_tensor_count(request.outputs.size());
                           });
    }
    return {};
  }));
  if (!document.at_end()) return broken(simdjson::TRAILING_CONTENT);
  if (!has_inputs) return fail(Code::kInvalid, R"(the request has no "inputs")");
  if (!binary.empty()) {
    return fail(Code::kInvalid,
                "the body has {} bytes more than its inputs' binary_data_size add up to",
                binary.size());
  }
  return request;
}

}  // namespace

Result<InferRequest> decode_json_request(const Buffer& body, size_t json_size) {
  thread_local json::parser parser;
  json::document document;
  const simdjson::error_code error =
      parser.iterate(body.data(), json_size, body.size() + Buffer::kPadding).get(document);
  Result<InferRequest> request =
      error ? broken(error)
            : read_request(document, json_size, body.slice(json_size, body.size() - json_size));
  if (parser.capacity() > kLargestKeptParser) parser = json::parser();
  return request;
}

}  // namespace rateio::wire
