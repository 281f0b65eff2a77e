#include "plan/csv_table.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "plan/topology_text.h"

namespace rateio::plan::csv_table_test {
namespace {

using cluster::Link;
using testing::ElementsAre;
using testing::HasSubstr;

// "a=1 b=2", or the error.
std::string read(std::string_view text) {
  const auto rows = [&]() -> Result<std::string> {
    const std::vector<Column> columns{
        {"name", true, {"name", "pod"}}, {"size_mib", true}, {"colour"}};
    CsvTable table = RATEIO_TRY(CsvTable::open(text, "f.csv", columns));
    std::string found;
    while (RATEIO_TRY(table.next())) {
      found += (found.empty() ? "" : " ") + RATEIO_TRY(table.name("name")) + "=";
      found += std::to_string(RATEIO_TRY(table.count("size_mib", 100'000)));
    }
    for (const std::string& warning : table.warnings()) found += " (" + warning + ")";
    return found;
  }();
  return rows ? *rows : rows.error().message;
}

TEST(CsvTable, FilesAsPeopleSaveThemReadAlike) {
  for (const char* text :
       {"name,size_mib\na,1\nb,2048\n", "Size (MiB);POD\n1;a\n2.048;b",
        "Name of the export\n\nmade,today\n,name,size_mib\n0,a,1.0\n1,b,\"2,048\",,\n",
        "name\tsize_mib\n\tMiB\na\t1\nname\tsize_mib\nb\t2.048E+03\n"}) {
    EXPECT_EQ(read(text), "a=1 b=2048") << text;
  }
}

TEST(CsvTable, ABadValueIsNamedByItsRowAndColumn) {
  EXPECT_EQ(
      read("Title\nname,Size MiB\na,1\n\nb,lots\n"),
      R"(f.csv: row 5, column "Size MiB": must be a whole number from 0 to 100000, not "lots")");
  for (const std::string cell : {"", "-1", "1.5", "100001", "2.000", "N/A"}) {
    EXPECT_THAT(read("name,size_mib\na,1\nb," + cell), HasSubstr(R"(row 3, column "size_mib")"));
  }
  EXPECT_EQ(read("name,size_mib\na,1,024\n"), "f.csv: row 2: has more cells than the header");
  EXPECT_EQ(read("name,size_mib\n\"a,1\n"), "f.csv: row 2: a quote is never closed");
  EXPECT_THAT(read("name,size_mib\n\"a\nb\",1\n"), HasSubstr("has a line break"));
}

TEST(CsvTable, AFirstRowOfWordsIsNotTakenForUnits) {
  EXPECT_THAT(read("name,size_mib\nfirst,lots\nb,2\n"), HasSubstr(R"(row 2, column "size_mib")"));
}

TEST(CsvTable, AnotherUnitIsRefusedRatherThanMisread) {
  EXPECT_THAT(read("name,size_mib (GiB)\na,1\n"),
              HasSubstr(R"x(row 1, column "size_mib (GiB)": cannot be in)x"));
  EXPECT_THAT(read("name,size_mib\n,%\na,1\n"),
              HasSubstr(R"(row 2, column "size_mib": cannot be in "%")"));
  EXPECT_EQ(read("name,size_mib,age (h)\n-,MiB,hours\na,1,1\n"), "a=1");
}

TEST(CsvTable, ABadHeaderIsRefused) {
  EXPECT_EQ(read("a,1\n"), "f.csv: has no header with the columns name, size_mib");
  EXPECT_EQ(read("name,size\na,1\n"), "f.csv: row 1: the header lacks the column size_mib");
  EXPECT_THAT(read("name,size_mib,Size-MiB\n"), HasSubstr("is there twice"));
}

TEST(CsvTable, WhatIsPassedOverGetsAWarning) {
  EXPECT_EQ(read("name,size_mib\nsum,1\nTotal,1\n"), "sum=1 (f.csv: row 3 is taken for a total)");
  EXPECT_THAT(read("name,size_mib,color\na,1,red\n"), HasSubstr(R"(did you mean "colour"?)"));
}

TEST(TopologyText, ReadsTheCardsAndPassesOverTheRest) {
  const auto topology = parse_topology(
      "$ nvidia-smi topo -m\n\tGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\n"
      "GPU0\t X \tNV2\tSYS\tPIX\t0-7,16-23\nGPU1\tNV2\t X \tPXB\tPIX\t0-7\n"
      "GPU2    SYS   PXB    X   SYS  8-15\nNIC0\tPIX\tPIX\tSYS\t X \n\nLegend:\n  X    = Self\n");
  ASSERT_TRUE(topology) << topology.error().message;
  EXPECT_GT((*topology)[0][1], Link::kNvLink);
  EXPECT_THAT((*topology)[2], ElementsAre(Link::kFar, Link::kSwitches, Link::kFar));
}

TEST(TopologyText, RefusesWhatIsNoMatrix) {
  EXPECT_THAT(parse_topology("hello").error().message, HasSubstr("nvidia-smi topo -m"));
  EXPECT_EQ(parse_topology("GPU0 X NV0\nGPU1 NV1 X").error().message,
            R"(has "nv0" for the link from GPU0 to GPU1)");
  EXPECT_FALSE(parse_topology("GPU0 X\nGPU1 NV1 X"));
}

}  // namespace
}  // namespace rateio::plan::csv_table_test
