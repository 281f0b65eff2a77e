// A trace's column of token counts.
#pragma once

#include <array>
#include <span>

#include "config/csv.h"
#include "load/trace.h"

namespace rateio::load {

// As config::column_key() spells them, from the most telling.
inline constexpr auto kPromptColumns = std::to_array<std::string_view>(
    {"prompttokens", "inputtokens", "contexttokens", "requesttokens", "numprefilltokens",
     "prefilltokens", "tokensin", "promptlength", "inputlength", "promptlen", "inputlen", "isl"});
inline constexpr auto kOutputColumns = std::to_array<std::string_view>(
    {"outputtokens", "completiontokens", "generatedtokens", "responsetokens", "numdecodetokens",
     "decodetokens", "tokensout", "outputlength", "outputlen", "osl"});

// Whether it is one of those.
bool is_token_column(std::string_view name);

class TokenColumnReader {
 public:
  // Reads the column `chosen`, or if that is empty the first of `usual` that the header has, or
  // else none. `file` must outlive it.
  TokenColumnReader(std::string_view file, std::span<const std::string> header,
                    std::string_view chosen, std::span<const std::string_view> usual);

  void add(const config::CsvRow& row);
  // `order` lists the rows that were added, by their times.
  TokenColumn finish(std::span<const size_t> order) const;

 private:
  std::string_view file_;
  std::optional<size_t> place_;
  size_t width_;
  std::string name_;
  TokenColumn read_;
};

}  // namespace rateio::load
