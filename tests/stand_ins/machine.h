#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "base/check.h"

namespace rateio {

// Makes both stand-ins answer to the real libraries' names, and says what they show.
class StandInMachine : public testing::Test {
 protected:
  // The UUIDs of the stand-in driver's cards.
  static constexpr const char* kFirst = "a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf";
  static constexpr const char* kSecond = "b0b1b2b3-b4b5-b6b7-b8b9-babbbcbdbebf";

  // The driver has two cards, and NVML cannot start until show().
  StandInMachine() {
    std::filesystem::create_directories(folder);
    setenv("STAND_IN_CARDS", "2", 1);
    setenv("STAND_IN_MACHINE", file_.c_str(), 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    RATEIO_CHECK(dlopen(STAND_IN_DRIVER, RTLD_NOW) && dlopen(STAND_IN_NVML, RTLD_NOW));
  }
  ~StandInMachine() override {
    unsetenv("CUDA_VISIBLE_DEVICES");
    std::filesystem::remove_all(folder);
  }

  // Replaces NVML's devices in one step. nvml_machine.h says what a line holds.
  void show(const std::vector<std::string>& lines) const {
    const std::string next = file_ + ".next";
    for (std::ofstream file(next); const std::string& line : lines) file << line << '\n';
    std::filesystem::rename(next, file_);
  }

  static std::string card(const char* uuid, const std::string& words) {
    return std::string("uuid=GPU-") + uuid + " " + words;
  }
  static std::string instance(const char* uuid, const std::string& words) {
    return std::string("uuid=MIG-") + uuid + " " + words;
  }

  // The test may put its own files here.
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("stand-in-machine-" + std::to_string(getpid()));

 private:
  const std::string file_ = folder / "machine";
};

}  // namespace rateio
