#include "config/padding.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace rateio::config {
namespace {

using Kind = YamlNode::Kind;

constexpr size_t kMostPaddedTensors = 256;
constexpr size_t kLongestValue = 256;

Result<std::vector<uint32_t>> read_axes(const Setting& list) {
  if (list.empty()) return list.refuse("has no value");
  std::vector<uint32_t> axes;
  for (const Setting& item : list.items()) {
    if (item.node().text == "0") return item.refuse("axis 0 is the batch axis; the next one is 1");
    const uint32_t axis = RATEIO_TRY(item.integer(1, kMaxRank - 1));
    if (!std::ranges::contains(axes, axis)) axes.push_back(axis);
  }
  return axes;
}

// As written, since a string may be padded with "" or " ".
Result<std::string> read_value(const Setting& value) {
  if (value.node().kind != Kind::kText) {
    return value.refuse(R"(needs the value to pad with, such as 0; quote text, as in "[PAD]")");
  }
  if (value.node().text.size() > kLongestValue) {
    return value.refuse(fmt::format("is longer than the limit of {} bytes", kLongestValue));
  }
  return value.node().text;
}

Result<Padding::Tensor> read_input(const Setting& entry) {
  Padding::Tensor input{.name = entry.key()};
  if (entry.node().kind != Kind::kMap) {
    input.value = RATEIO_TRY(read_value(entry));
    return input;
  }
  const Section keys = RATEIO_TRY(entry.section({"value", "axis"}));
  const Setting* value = keys["value"];
  if (!value) return entry.refuse(R"(needs the value to pad with, such as "value: 0")");
  input.value = RATEIO_TRY(read_value(*value));
  if (const Setting* axes = keys["axis"]) input.axes = RATEIO_TRY(read_axes(*axes));
  return input;
}

Result<> add(const Setting& place, Padding::Tensor tensor, std::vector<Padding::Tensor>& tensors) {
  if (tensors.size() == kMostPaddedTensors) {
    return place.refuse(fmt::format("goes over the limit of {} tensors", kMostPaddedTensors));
  }
  if (std::ranges::contains(tensors, tensor.name, &Padding::Tensor::name)) {
    return place.refuse(quote(tensor.name) + " is listed twice");
  }
  tensors.push_back(std::move(tensor));
  return {};
}

// An item is a name, or a map from names to their settings.
Result<> read_trimmed(const Setting& item, std::vector<Padding::Tensor>& outputs) {
  if (item.node().kind != Kind::kMap) return add(item, {.name = RATEIO_TRY(item.text())}, outputs);
  for (const Setting& entry : item.entries()) {
    const Section keys = RATEIO_TRY(entry.section({"axis"}));
    Padding::Tensor output{.name = entry.key()};
    if (const Setting* axes = keys["axis"]) output.axes = RATEIO_TRY(read_axes(*axes));
    RATEIO_TRY(add(entry, std::move(output), outputs));
  }
  return {};
}

}  // namespace

Result<Padding> read_padding(const Setting& section) {
  const Section keys = RATEIO_TRY(section.section({"inputs", "trim", "side"}));
  const Setting* inputs = keys["inputs"];
  if (!inputs || inputs->node().kind != Kind::kMap || inputs->empty()) {
    return (inputs ? *inputs : section)
        .refuse(R"(needs each input with the value to pad it with: "inputs: {input_ids: 0}")");
  }
  Padding padding;
  for (const Setting& entry : inputs->entries()) {
    RATEIO_TRY(add(entry, RATEIO_TRY(read_input(entry)), padding.inputs));
  }
  if (const Setting* trim = keys["trim"]) {
    for (const Setting& item : trim->items()) RATEIO_TRY(read_trimmed(item, padding.outputs));
  }
  if (const Setting* side = keys["side"]) {
    padding.left = RATEIO_TRY(side->choice({"right", "left"})) == "left";
  }
  return padding;
}

}  // namespace rateio::config
