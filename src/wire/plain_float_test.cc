#include "wire/plain_float.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <charconv>
#include <cmath>
#include <random>

namespace rateio::wire::plain_float_test {
namespace {

// Digits follow it, which must not count.
std::optional<float> read(const std::string& text) {
  const std::string padded = text + std::string(32, '7');
  return read_plain_float(std::string_view(padded).substr(0, text.size()));
}

float exactly(std::string_view text) {
  float value = 0;
  std::from_chars(text.begin(), text.end(), value);
  return value;
}

TEST(PlainFloat, ReadsEveryLengthAsTheStandardLibraryDoes) {
  for (size_t whole = 1; whole <= 7; ++whole) {
    for (size_t decimals = 1; decimals <= 24; ++decimals) {
      std::mt19937 random(100 * whole + decimals);
      int taken = 0;
      for (int round = 0; round < 100; ++round) {
        std::string text(whole + 1 + decimals, '0');
        for (char& digit : text) digit = static_cast<char>('0' + random() % 10);
        if (whole > 1 && text.front() == '0') text.front() = '1';
        if (whole == 1) std::fill_n(text.begin(), random() % (text.size() + 1), '0');
        text[whole] = '.';
        const std::optional<float> value = read(text);
        taken += int{value.has_value()};
        ASSERT_EQ(value.value_or(exactly(text)), exactly(text)) << text;
      }
      EXPECT_GT(taken, 90) << whole << " and " << decimals << " digits";
    }
  }
}

TEST(PlainFloat, NeverRoundsTheWrongWayNearTheMiddleOfTwoFloats) {
  std::uniform_real_distribution<float> exponent(-20, 23);
  for (const int decimals : {8, 12, 14, 15, 16, 17, 20, 24}) {
    std::mt19937 random(decimals);
    for (int round = 0; round < 2000; ++round) {
      const float low = std::exp2(exponent(random));
      const double middle = (double{low} + double{std::nextafter(low, INFINITY)}) / 2;
      const std::string text = fmt::format("{:.{}f}", middle, decimals);
      ASSERT_EQ(read(text).value_or(exactly(text)), exactly(text)) << text;
    }
  }
}

TEST(PlainFloat, LeavesEveryOtherFormAlone) {
  for (const char* text : {"", "1", "1.", ".5", "01.5", "-1.5", "1.5e3", "1.5 ", "1..5", "1,5",
                           "1.5/", "1.5:", "1.\xB5", "12345678.5", "0.12345678x",
                           "0.1234567812345678x", "0.1234567812345678123456781", "NaN"}) {
    EXPECT_EQ(read(text), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace rateio::wire::plain_float_test
