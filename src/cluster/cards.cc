#include "cluster/cards.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/text.h"

namespace rateio::cluster {
namespace {

constexpr auto kA30 = std::to_array<MigProfile>({
    {"1g.6gb", 1, 1, 0b1111, mebibytes(5836)},
    {"2g.12gb", 2, 2, 0b0101, mebibytes(11'672)},
    {"4g.24gb", 4, 4, 0b0001, mebibytes(23'344)},
});

struct Sized {
  std::string_view name;
  uint64_t mebibytes;
};

// Every card with seven compute slices is cut in the same six ways. For the H200 and the B200 the
// starts are inferred from their profiles' ids and counts.
constexpr std::array<MigProfile, 6> in_sevenths(const std::array<Sized, 6>& sizes) {
  std::array<MigProfile, 6> profiles{{{"", 1, 1, 0b111'1111},
                                      {"", 1, 2, 0b101'0101},
                                      {"", 2, 2, 0b001'0101},
                                      {"", 3, 4, 0b001'0001},
                                      {"", 4, 4, 0b000'0001},
                                      {"", 7, 8, 0b000'0001}}};
  for (size_t i = 0; i < profiles.size(); ++i) {
    profiles[i].name = sizes[i].name;
    profiles[i].memory = mebibytes(sizes[i].mebibytes);
  }
  return profiles;
}

// clang-format off
constexpr auto kSmallA100 = in_sevenths({{
    {"1g.5gb", 4864}, {"1g.10gb", 9856}, {"2g.10gb", 9856},
    {"3g.20gb", 19'968}, {"4g.20gb", 19'968}, {"7g.40gb", 40'192}}});
constexpr auto kLargeA100 = in_sevenths({{
    {"1g.10gb", 9856}, {"1g.20gb", 19'968}, {"2g.20gb", 19'968},
    {"3g.40gb", 40'192}, {"4g.40gb", 40'192}, {"7g.80gb", 80'384}}});
constexpr auto kH100 = in_sevenths({{
    {"1g.10gb", 9984}, {"1g.20gb", 20'096}, {"2g.20gb", 20'096},
    {"3g.40gb", 40'448}, {"4g.40gb", 40'448}, {"7g.80gb", 81'152}}});
// The last is taken as twice a half.
constexpr auto kH200 = in_sevenths({{
    {"1g.18gb", 16'384}, {"1g.35gb", 33'024}, {"2g.35gb", 33'024},
    {"3g.71gb", 71'168}, {"4g.71gb", 71'168}, {"7g.141gb", 142'336}}});
constexpr auto kB200 = in_sevenths({{
    {"1g.23gb", 20'992}, {"1g.45gb", 45'312}, {"2g.45gb", 45'312},
    {"3g.90gb", 91'648}, {"4g.90gb", 91'648}, {"7g.180gb", 182'784}}});
// clang-format on

// Memory is as nvidia-smi lists it, with ECC as it is by default.
constexpr auto kCards = std::to_array<CardModel>({
    {"T4", mebibytes(15'360)},
    {"V100-16GB", mebibytes(16'384)},
    {"V100-32GB", mebibytes(32'768)},
    {"L4", mebibytes(23'034)},
    {"A10", mebibytes(23'028)},
    {"A10G", mebibytes(23'028)},
    {"A30-24GB", mebibytes(24'576), kA30},
    {"A40", mebibytes(46'068)},
    {"L40", mebibytes(46'068)},
    {"L40S", mebibytes(46'068)},
    {"A100-40GB", mebibytes(40'960), kSmallA100},
    {"A100-80GB", mebibytes(81'920), kLargeA100},
    {"H100-80GB", mebibytes(81'559), kH100},
    {"H200-141GB", mebibytes(143'771), kH200},
    {"B200-180GB", mebibytes(183'359), kB200},
    {"RTX-3090", mebibytes(24'576)},
    {"RTX-4090", mebibytes(24'564)},
    {"RTX-5090", mebibytes(32'607)},
    {"RTX-A6000", mebibytes(49'140)},
});

std::string essence(std::string_view name) {
  std::string kept = lower(name);
  for (const std::string_view word :
       {"nvidia", "geforce", "tesla", "rtx", "sxm2", "sxm4", "sxm5", "sxm", "pcie", "hbm3"}) {
    if (const size_t at = kept.find(word); at != std::string::npos) kept.erase(at, word.size());
  }
  std::erase_if(kept, [](char c) { return c == ' ' || c == '-' || c == '_'; });
  return kept;
}

}  // namespace

std::span<const CardModel> card_models() { return kCards; }

Result<CardModel> find_card_model(std::string_view name) {
  const std::string wanted = essence(name);
  std::vector<CardModel> found;
  for (const CardModel& card : kCards) {
    const std::string_view family =
        card.name.ends_with("GB") ? card.name.substr(0, card.name.find('-')) : card.name;
    if (wanted == essence(card.name) || wanted == essence(family)) found.push_back(card);
  }
  if (found.size() == 1) return found.front();
  std::string names;
  for (const CardModel& card : found.empty() ? card_models() : found) {
    names.append(names.empty() ? "" : ", ").append(card.name);
  }
  return fail(Code::kInvalid, "{} {}: {}", quote(name),
              found.empty() ? "is none of the known cards" : "comes in several sizes", names);
}

}  // namespace rateio::cluster
