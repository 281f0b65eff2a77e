// What the targets of the program `fuzz` share. README.md says how to run them, and add one.
#pragma once

#include <filesystem>
#include <source_location>
#include <span>
#include <string_view>
#include <vector>

#include "base/check.h"
#include "base/error.h"
#include "base/tensor.h"
#include "wire/json.h"

namespace rateio::fuzz {

struct Target {
  // Also that of its folder in corpus/.
  std::string_view name;
  // Fails where the decoder refuses the input, and aborts where a property does not hold.
  Result<> (*run)(std::string_view input);
};

std::vector<Target> net_targets();
std::vector<Target> tensor_targets();
std::vector<Target> language_targets();
std::vector<Target> config_targets();
std::vector<Target> stored_targets();
std::vector<Target> plan_targets();
std::vector<Target> kube_targets();

// An input that stands for several files or messages has a line of "====" between them. Any that
// it lacks are empty, and the last has the rest.
template <size_t Count>
std::array<std::string_view, Count> parts(std::string_view input) {
  constexpr std::string_view kBetween = "\n====\n";
  std::array<std::string_view, Count> all;
  all.fill("");
  for (std::string_view& part : all) {
    const size_t end = &part == &all.back() ? std::string_view::npos : input.find(kBetween);
    part = input.substr(0, end);
    if (end == std::string_view::npos) break;
    input.remove_prefix(end + kBetween.size());
  }
  return all;
}

// The input as a socket might give it. Its size decides how it is cut.
std::vector<std::string_view> pieces(std::string_view input);

// The only folder that targets write to, and a file in it.
const std::filesystem::path& scratch();
std::filesystem::path write(const std::string& name, std::string_view bytes);

// The value of what must succeed.
template <typename T>
T sure(Result<T> result, std::source_location where = std::source_location::current()) {
  if (!result) check_failed(result.error().message.c_str(), where);
  return *std::move(result);
}

// A message goes into JSON and protobuf, which take only UTF-8.
void check_message(std::string_view message);

// For a step whose refusal does not end the target.
template <typename T>
bool passes(const Result<T>& result) {
  if (!result) check_message(result.error().message);
  return result.has_value();
}

// Its bytes are as many as its shape says, and can be read.
void check_tensor(const Tensor& tensor);

std::string joined(std::span<const Buffer> buffers);

}  // namespace rateio::fuzz
