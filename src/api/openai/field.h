#pragma once

#include <optional>
#include <span>

#include "api/openai/refusal.h"
#include "wire/json.h"

namespace rateio::api::openai {

// A place in a request's JSON, which must outlive it. Null counts as absent. Each reader refuses,
// by the place's name, a value that is of another type, out of range, or absent with no
// `otherwise`.
class Field {
 public:
  explicit Field(const wire::Json* json, std::string name = {})
      : json_(json != nullptr && !json->is_null() ? json : nullptr), name_(std::move(name)) {}

  explicit operator bool() const { return json_ != nullptr; }
  // Requires a value.
  const wire::Json& json() const { return *json_; }
  template <typename T>
  const T* as() const {
    return json_ != nullptr ? json_->as<T>() : nullptr;
  }

  // Absent where this is no object.
  Field operator[](std::string_view member) const;
  // Requires an array that has it.
  Field item(size_t index) const;

  Checked<bool> boolean(bool otherwise) const;
  Checked<std::string_view> text(std::optional<std::string_view> otherwise = {}) const;
  // Returns one of `words`.
  Checked<std::string_view> word(std::initializer_list<std::string_view> words,
                                 std::optional<std::string_view> otherwise = {}) const;
  Checked<float> number(double least, double most, std::optional<float> otherwise = {}) const;
  Checked<int64_t> integer(int64_t least, int64_t most,
                           std::optional<int64_t> otherwise = {}) const;
  // The size of an array. One that may be empty may be absent.
  Checked<size_t> items(size_t least, size_t most) const;
  Checked<> object() const;
  // An object with no other members than these.
  Checked<> object_of(std::initializer_list<std::string_view> members) const;

  // Each message starts with the name: `complaint` is as in "must be a string".
  std::unexpected<Refusal> refuse(std::string_view complaint,
                                  std::string_view code = "invalid_value") const;
  std::unexpected<Refusal> refuse_type(std::string_view wanted) const;
  std::unexpected<Refusal> refuse_member(std::string_view member,
                                         std::span<const std::string_view> known) const;

 private:
  const wire::Json* json_;
  std::string name_;
};

}  // namespace rateio::api::openai
