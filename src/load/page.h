// What every report is made of, on a terminal and as a page that needs no other file. All that goes
// in is plain text.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rateio::load {

struct Table {
  // This many columns are words, and the rest are figures.
  size_t labels = 1;
  // The first is the header.
  std::vector<std::vector<std::string>> rows;
  // The last column is a sentence.
  bool ends_in_words = false;

  bool is_words(size_t column) const {
    return column < labels || (ends_in_words && column + 1 == rows.front().size());
  }
};

std::string to_text(const Table& table);
std::string to_html(const Table& table);

// Up to and with the heading, and from the footer on.
std::string page_start(std::string_view title);
std::string page_end(std::string_view note, uint64_t seed);

// For the lines of a plot. They tell apart for the colour-blind too.
std::string_view colour_of(size_t series);

}  // namespace rateio::load
