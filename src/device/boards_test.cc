#include "device/cuda/boards.h"

#include <stand_ins/machine.h>

namespace rateio::device::boards_test {
namespace {

using namespace std::chrono_literals;

class BoardsTest : public StandInMachine {
 protected:
  static Board first() { return Boards::open()->read(1s)->front(); }
  static std::string process(int pid, const std::string& words) {
    return "pid=" + std::to_string(pid) + " on=GPU-" + kFirst + " " + words;
  }
};

TEST_F(BoardsTest, CardsOnNvSwitchesAreLinkedByTheFewerOfTheirLinks) {
  show({card(kFirst, "numa=0 switch=a nvlinks=s,s,s"), card(kSecond, "numa=0 switch=a nvlinks=s,s"),
        card("c", "numa=1")});
  const Boards nvml = Boards::open().value();
  const std::vector<Board> boards = nvml.read(1s).value();
  EXPECT_EQ(nvml.link(boards[0], boards[1]).nvlinks, 2);
  EXPECT_EQ(nvml.link(boards[0], boards[1]).path, BoardLink::Path::kSwitch);
  EXPECT_EQ(nvml.link(boards[0], boards[2]).nvlinks, 0);
  EXPECT_EQ(nvml.link(boards[0], boards[2]).path, BoardLink::Path::kMachine);
}

TEST_F(BoardsTest, AProcessCountsOnceAndAFigureThatIsNotGivenIsAbsent) {
  show({card(kFirst, "busy=90"), process(1, "used=100 kind=mps"), process(2, "sm=30"),
        process(3, "used=4 kind=graphics")});
  const std::vector<BoardProcess> processes = first().processes;
  ASSERT_EQ(processes.size(), 3);
  EXPECT_TRUE(processes[0].is_mps_client);
  EXPECT_EQ(processes[0].memory, mebibytes(100));
  EXPECT_EQ(processes[0].sm, std::nullopt);
  EXPECT_EQ(processes[1].memory, std::nullopt);
  EXPECT_EQ(processes[1].sm, 0.3);
  EXPECT_FALSE(processes[2].computes);
  EXPECT_EQ(processes[2].sm, 0);
}

TEST_F(BoardsTest, MoreProcessesThanThereWasRoomForAreAllListed) {
  std::vector<std::string> lines{card(kFirst, "")};
  for (int pid = 1; pid <= 200; ++pid) lines.push_back(process(pid, "used=1"));
  show(lines);
  EXPECT_EQ(first().processes.size(), 200);
}

TEST_F(BoardsTest, ARequestToDrainIsAnAilmentAndNotALoss) {
  show({card(kFirst, "recovery=4")});
  EXPECT_EQ(first().ailment, "its driver asks for it to be drained");
  EXPECT_FALSE(first().reading.lost);
}

TEST_F(BoardsTest, DriversWithAnotherLayoutOfProcessesAreRefused) {
  for (const std::string driver : {"535.43.02", "535.86.10"}) {
    show({card(kFirst, "driver=" + driver)});
    const Result<Boards> opened = Boards::open();
    ASSERT_FALSE(opened);
    EXPECT_TRUE(opened.error().message.contains(driver));
  }
  for (const std::string driver : {"530.41.03", "535.98", "535.104.05", "550.54.14"}) {
    show({card(kFirst, "driver=" + driver), process(1, "used=1")});
    EXPECT_EQ(first().processes.size(), 1) << driver;
  }
}

TEST_F(BoardsTest, XidsAreHeardWithEccOffAndBesideACardThatCannotBeListenedTo) {
  std::vector<std::string> lines{card(kFirst, "ecc=off"), card(kSecond, "events=!999")};
  show(lines);
  Boards nvml = Boards::open().value();
  const std::vector<Board> boards = nvml.read(1s).value();
  EXPECT_TRUE(nvml.listen_to(boards[0]));
  EXPECT_FALSE(nvml.listen_to(boards[1]));
  lines.push_back(std::string("xid=79 on=GPU-") + kFirst);
  show(lines);
  const std::vector<BoardFault> faults = nvml.take_faults();
  ASSERT_EQ(faults.size(), 1);
  EXPECT_EQ(faults[0].xid, 79);
}

TEST_F(BoardsTest, ACardThatAdmitsNoProcessHasAnAilment) {
  constexpr int kProhibited = 2;
  show({card(kFirst, "")});
  const Boards nvml = Boards::open().value();
  ASSERT_TRUE(nvml.set_compute_mode(first(), Boards::kExclusiveProcess));
  EXPECT_EQ(first().ailment, "");
  ASSERT_TRUE(nvml.set_compute_mode(first(), kProhibited));
  EXPECT_EQ(first().ailment, "its compute mode is PROHIBITED");
}

TEST_F(BoardsTest, AMigModeThatCannotBeReadIsNotTakenForOff) {
  show({card(kFirst, "mig=!999")});
  EXPECT_FALSE(first().knows_instances);
}

}  // namespace
}  // namespace rateio::device::boards_test
