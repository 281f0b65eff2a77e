// Gathers models from repositories, arguments and the `models` section.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "config/config.h"
#include "config/setting.h"

namespace rateio::config {

// Each version counts as one.
inline constexpr size_t kMostModels = 10'000;
inline constexpr uint32_t kLongestQueue = 1'000'000;

class ModelList {
 public:
  // Adds every version of one model. Refuses a name that is taken; `origin` tells the two apart.
  Result<> add(std::vector<Model> versions, std::string origin);

  // An entry with a path is a new model. One without adds its settings to a namesake, so call this
  // last.
  Result<> read_section(const Setting& section, std::span<const Tenant> tenants);

  // By name, then by version.
  std::vector<Model> sorted() const;

 private:
  struct Versions {
    std::vector<Model> models;
    std::string origin;
  };

  Result<> count(size_t versions, std::string_view origin);
  Result<> add_entry(const Setting& entry, const Section& keys);

  std::map<std::string, Versions> by_name_;
  size_t count_ = 0;
};

}  // namespace rateio::config
