// Profiles as text. docs/profile.md has the format.
#pragma once

#include "plan/serving/profile.h"

namespace rateio::plan::serving {

inline constexpr uint32_t kProfileVersion = 1;
inline constexpr Bytes kLargestProfileFile = mebibytes(16);
inline constexpr size_t kMostProfileFiles = 10'000;

// Adds the rows of a decoded file to `profiles`. A row that names no model is for the file's stem.
Result<> add_profiles(std::string_view text, const std::filesystem::path& file, Profiles& profiles);

// Why the two cannot be parts of one profile, as a predicate of `added`. None if they can.
std::optional<std::string> why_apart(const Profile& known, const Profile& added);

// `known` with the sizes that `fresh` has measured replaced. Requires that they are not apart.
Profile updated(Profile known, const Profile& fresh);

std::string to_csv(const Profile& profile);

}  // namespace rateio::plan::serving
