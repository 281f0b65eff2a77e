// Quantities as they stand in a sentence.
#pragma once

#include "cluster/request.h"

namespace rateio::cluster {

// "1 card", "3.5 A100 cards".
std::string cards_text(Amount amount, std::string_view model = "");
// "1 pod", "2 pods".
std::string count_text(size_t count, std::string_view noun);
// "40 s", "12 min", "3.5 h", "2.1 d".
std::string span_text(Duration span);

// These are never rounded, so that what is too little does not look like enough.
std::string mib_text(uint32_t mib);
std::string percent_text(uint32_t milli);
std::string cpu_text(uint32_t milli);

}  // namespace rateio::cluster
