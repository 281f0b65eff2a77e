// For tests: a folder of their own, and variables that are put back afterwards.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace rateio::config {

class ScratchFolder : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = std::filesystem::temp_directory_path() / "rateio-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder = name;
  }

  void TearDown() override {
    std::filesystem::remove_all(folder);
    for (const auto& [name, value] : saved_) assign(name, value);
  }

  std::filesystem::path write(const std::string& name, std::string_view bytes = "") const {
    std::filesystem::path path = folder / name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
  }

  void set_variable(const std::string& name, const std::optional<std::string>& value) {
    const char* before = std::getenv(name.c_str());
    saved_.emplace(name, before ? std::optional<std::string>(before) : std::nullopt);
    assign(name, value);
  }

  std::filesystem::path folder;

 private:
  static void assign(const std::string& name, const std::optional<std::string>& value) {
    ASSERT_EQ(value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str()), 0);
  }

  std::map<std::string, std::optional<std::string>> saved_;
};

}  // namespace rateio::config
