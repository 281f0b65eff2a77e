#include "engine/sandbox/protocol.h"

#include <boost/pfr/core.hpp>

#include "config/triton/options.h"

namespace rateio::engine::sandbox {

// Clang's analyser takes the fields that Boost ties for uninitialised, so it is not shown the body.
template <typename T>
auto fields_of(T& record) -> decltype(boost::pfr::structure_tie(record))
#ifdef __clang_analyzer__
    ;
#else
{
  return boost::pfr::structure_tie(record);
}
#endif

namespace {

// A longer RunOrder would hold up the orders behind it on the socket.
constexpr size_t kLongestInline = size_t{64} << 10;

// Copied as they are. Any bytes are some value of these; vetting checks an enumeration's range.
template <typename T>
concept Plain = (std::is_arithmetic_v<T> && !std::is_same_v<T, bool>) || std::is_enum_v<T> ||
                std::is_same_v<T, Duration> || std::is_same_v<T, std::chrono::seconds> ||
                std::is_same_v<T, Time> || std::is_same_v<T, Sha256>;

template <typename T>
concept Record = std::is_aggregate_v<T> && !Plain<T>;

template <typename T, typename... Kinds>
concept OneOf = (std::is_same_v<T, Kinds> || ...);

// Settings that are none of a worker's business, and are left out.
template <typename T>
concept ForTheServer = OneOf<T, config::Canary, config::Encoder, config::Ensemble, config::Python,
                             config::Labels, config::Upstream>;

struct Writer {
  bool only_counts = false;
  size_t count = 0;
  Encoded out;

  void append(const void* bytes, size_t size) {
    count += size;
    if (!only_counts && size > 0) out.head.append(static_cast<const char*>(bytes), size);
  }
  void put(const Plain auto& value) { append(&value, sizeof(value)); }
  void put(bool value) { put(static_cast<uint8_t>(value)); }
  void put(const std::string& text) {
    put(text.size());
    append(text.data(), text.size());
  }
  void put(const std::filesystem::path& path) { put(path.native()); }
  void put(const Buffer& bytes) {
    put(bytes.size());
    out.tensors.push_back(bytes);
    out.size += aligned(bytes.size());
  }
  template <typename T>
  void put(const std::vector<T>& items) {
    put(items.size());
    if constexpr (Plain<T>) {
      append(items.data(), items.size() * sizeof(T));
    } else {
      for (const T& item : items) put(item);
    }
  }
  template <typename T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <typename T>
  void put(const Result<T>& result) {
    put(result.has_value());
    result ? put(*result) : put(result.error());
  }
  template <typename T>
  void put(const std::shared_ptr<const T>& value) {
    if constexpr (!ForTheServer<T>) value ? put(*value) : put(T{});
  }
  template <typename... Kinds>
  void put(const std::variant<Kinds...>& value) {
    put(static_cast<uint8_t>(value.index()));
    std::visit([this](const auto& kind) { this->put(kind); }, value);
  }
  void put(const Record auto& record) {
    std::apply([&](const auto&... fields) { (this->put(fields), ...); }, fields_of(record));
  }
};

// Once it has failed it reads only zeros. It allocates for an item only on reaching its bytes.
struct Reader {
  std::string_view rest;
  const Buffer& tensors;
  size_t offset = 0;
  bool failed = false;

  std::string_view take(size_t size) {
    failed = failed || size > rest.size();
    if (failed) return {};
    return std::exchange(rest, rest.substr(size)).substr(0, size);
  }
  template <typename T>
  T next() {
    T value{};
    get(value);
    return value;
  }

  void get(Plain auto& value) {
    take(sizeof(value)).copy(reinterpret_cast<char*>(&value), sizeof(value));
  }
  void get(bool& value) { value = next<uint8_t>() != 0; }
  void get(std::string& text) { text = take(next<size_t>()); }
  void get(std::filesystem::path& path) { path = next<std::string>(); }
  void get(Buffer& bytes) {
    const auto size = next<size_t>();
    failed = failed || offset > tensors.size() || size > tensors.size() - offset;
    if (failed) return;
    bytes = tensors.slice(offset, size);
    offset += aligned(size);
  }
  template <typename T>
  void get(std::vector<T>& items) {
    items.clear();
    auto count = next<size_t>();
    if constexpr (Plain<T>) {
      failed = failed || count > rest.size() / sizeof(T);
      if (failed) return;
      items.resize(count);
      take(count * sizeof(T)).copy(reinterpret_cast<char*>(items.data()), count * sizeof(T));
    } else {
      for (; count > 0 && !failed; --count) get(items.emplace_back());
    }
  }
  template <typename T>
  void get(std::optional<T>& value) {
    value = next<bool>() ? std::optional(next<T>()) : std::nullopt;
  }
  template <typename T>
  void get(Result<T>& result) {
    result = next<bool>() ? Result<T>(next<T>()) : std::unexpected(next<Error>());
  }
  template <typename T>
  void get(std::shared_ptr<const T>& value) {
    if constexpr (!ForTheServer<T>) value = std::make_shared<const T>(next<T>());
  }
  template <typename... Kinds>
  void get(std::variant<Kinds...>& value) {
    const auto wanted = next<uint8_t>();
    failed = failed || wanted >= sizeof...(Kinds);
    uint8_t index = 0;
    ((index++ == wanted ? get(value.template emplace<Kinds>()) : void()), ...);
  }
  void get(Record auto& record) {
    std::apply([&](auto&... fields) { (this->get(fields), ...); }, fields_of(record));
  }
};

Encoded write(const auto& message) {
  Writer writer;
  writer.put(message);
  return std::move(writer.out);
}

Result<> read(std::string_view head, const Buffer& tensors, auto& message) {
  Reader reader{head, tensors};
  reader.get(message);
  if (reader.failed || !reader.rest.empty() || reader.offset != aligned(tensors.size()))
    return fail(Code::kInternal, "a malformed message");
  return {};
}

}  // namespace

size_t size_of(const RunOrder& order) {
  if (order.opening || order.script) {
    Writer writer{.only_counts = true};
    writer.put(order);
    // With the bytes that say what kind of message it is.
    return aligned(writer.count + 2);
  }
  size_t size = 0;
  for (const auto& inputs : order.inputs) {
    for (const Tensor& input : *inputs) size += aligned(input.data.size());
  }
  return size;
}

Encoded encode(const ToWorker& message) {
  Encoded encoded = write(message);
  const auto* run = std::get_if<RunOrder>(std::get_if<Order>(&message));
  if (run == nullptr || !run->inputs.empty() || encoded.head.size() <= kLongestInline)
    return encoded;
  return write(ToWorker(Bulk{Buffer::adopt(std::move(encoded.head))}));
}

Encoded encode(const FromWorker& message) { return write(message); }

Result<> decode(std::string_view head, const Buffer& tensors, ToWorker& message) {
  RATEIO_TRY(read(head, tensors, message));
  const auto* bulk = std::get_if<Bulk>(&message);
  if (bulk == nullptr) return {};
  const Buffer whole = bulk->head;
  return read(whole.view(), {}, message);
}

Result<> decode(std::string_view head, const Buffer& tensors, FromWorker& message) {
  return read(head, tensors, message);
}

}  // namespace rateio::engine::sandbox
