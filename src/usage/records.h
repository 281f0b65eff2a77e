// The folder of a server's ledger, audit log and rollouts, which only one server may write.
#pragma once

#include <filesystem>

#include "config/config.h"

namespace rateio::usage {

// Whether or not it exists. Empty where the config has no state.
std::filesystem::path records_folder(const config::State& state);

// Holds the folder until it is destroyed or its process ends.
class Records {
 public:
  // Fails where a chosen folder is another server's or cannot be made. For a default one it warns
  // instead, and keeps nothing.
  static Result<Records> claim(const config::State& state);

  Records(Records&& other) noexcept;
  ~Records();

  // Empty where nothing is kept.
  const std::filesystem::path& folder() const { return folder_; }

 private:
  Records() = default;

  std::filesystem::path folder_;
  int lock_ = -1;
};

}  // namespace rateio::usage
