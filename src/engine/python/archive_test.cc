#include "engine/python/archive.h"

#include <gtest/gtest.h>

#include <fstream>

#include "config/scratch_folder.h"

namespace rateio::engine::python::archive_test {
namespace {

namespace fs = std::filesystem;

class Archives : public config::ScratchFolder {
 protected:
  // Empty, and of another size for each `blocks`.
  fs::path archive(const char* name, size_t blocks) {
    std::ofstream(folder / name) << std::string(blocks * 10'240, '\0');
    return folder / name;
  }
  Unpacked open(const fs::path& file) { return unpack(file, folder / "cache", {}).value(); }
};

TEST_F(Archives, WhatAnOlderOneLeftIsRemovedOnceNobodyHoldsIt) {
  const fs::path unchanged = open(archive("other.tar", 1)).folder;
  Unpacked old = open(archive("env.tar", 1));
  const fs::path cut_off = old.folder.string() + ".partial-abcdef";
  fs::create_directory(cut_off);
  fs::create_directory(folder / "cache/strangers");

  const Unpacked next = open(archive("env.tar", 2));
  EXPECT_NE(next.folder, old.folder);
  EXPECT_TRUE(fs::exists(old.folder));
  EXPECT_FALSE(fs::exists(cut_off));

  old.lease.reset();
  EXPECT_EQ(open(folder / "env.tar").folder, next.folder);
  EXPECT_FALSE(fs::exists(old.folder));
  EXPECT_TRUE(fs::exists(unchanged));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / "cache"), {}), 3);
}

}  // namespace
}  // namespace rateio::engine::python::archive_test
