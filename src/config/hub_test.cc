#include "config/hub.h"

#include <gmock/gmock.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <future>

#include "config/partial_file.h"
#include "config/scratch_folder.h"
#include "config/text_file.h"

namespace rateio::config::hub_test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

TEST(HubNames, HaveAnOwnerARepositoryARevisionAndAFile) {
  const HubFile file = parse_hub_file("hf://o/r.1@refs/pr/3/onnx/a b.onnx").value();
  EXPECT_EQ(file.repository, "o/r.1");
  EXPECT_EQ(file.revision, "refs/pr/3");
  EXPECT_EQ(file.file, "onnx/a b.onnx");
  EXPECT_EQ(parse_hub_file(to_string(file)).value().revision, "refs/pr/3");
  EXPECT_EQ(parse_hub_file("hf://o/r/m@2.onnx").value().revision, "main");
}

TEST(HubNames, CannotLeadOutOfTheCache) {
  for (const char* name : {"hf://o/r", "hf://o/r/", "hf://../r/f", "hf://o/../f", "hf://o/r@../f",
                           "hf://o/r@/f", "hf://o/r@..%2Fx/f", "hf://o/r/../f", "hf://o/r//f",
                           "hf://o/r/a\\b", "hf://o/r/a\nb", "hf://.partial/r/f"}) {
    EXPECT_FALSE(parse_hub_file(name)) << name;
  }
  const HubFile model{"o/r", "v1", "onnx/model.onnx"};
  EXPECT_EQ(to_string(sibling_of(model, "./w/data").value()), "hf://o/r@v1/onnx/w/data");
  for (const char* relative : {"", ".", "/data", "../data", "a/../../data"}) {
    EXPECT_FALSE(sibling_of(model, relative)) << relative;
  }
}

// Its hub is a socket on loopback, which answers as each test tells it to.
class Fetch : public ScratchFolder {
 protected:
  void SetUp() override {
    ScratchFolder::SetUp();
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof(address);
    ASSERT_EQ(bind(listener_, generic, size), 0);
    ASSERT_EQ(listen(listener_, 8), 0);
    ASSERT_EQ(getsockname(listener_, generic, &size), 0);
    set_variable("HF_ENDPOINT", "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port)));
    for (const char* name :
         {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE"}) {
      set_variable(name, std::nullopt);
    }
    set_variable("HF_HOME", folder.string());
    set_variable("no_proxy", "*");
  }

  void TearDown() override {
    close(listener_);
    ScratchFolder::TearDown();
  }

  std::future<Result<fs::path>> start() {
    return std::async(std::launch::async, [this] {
      return fetch({"o/r", "main", "a b.onnx"}, folder, stop.get_token());
    });
  }

  bool is_called(int milliseconds = 60'000) const {
    pollfd waiting{.fd = listener_, .events = POLLIN};
    return poll(&waiting, 1, milliseconds) == 1;
  }

  // Returns the request.
  std::string answer(const std::string& status, const std::string& rest) const {
    if (!is_called()) return "";
    const int connection = accept(listener_, nullptr, nullptr);
    std::string request;
    for (char c = 0; !request.ends_with("\r\n\r\n") && read(connection, &c, 1) == 1;) request += c;
    const std::string reply = "HTTP/1.1 " + status + "\r\nConnection: close\r\n" + rest;
    EXPECT_EQ(send(connection, reply.data(), reply.size(), MSG_NOSIGNAL), std::ssize(reply));
    close(connection);
    return request;
  }

  std::stop_source stop;

 private:
  int listener_ = socket(AF_INET, SOCK_STREAM, 0);
};

TEST_F(Fetch, KeepsOnlyAWholeFileWithTheStatedHashAndThenNeedsNoNetwork) {
  const std::string redirect =
      "Location: /blob\r\nContent-Type: text/html\r\nContent-Length: 0\r\nX-Linked-ETag: "
      "\"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad\"\r\n\r\n";
  const fs::path target = folder / "o/r/main/a b.onnx";
  auto fetched = start();
  EXPECT_THAT(answer("200 OK", "Content-Length: 3\r\n\r\nab"),
              HasSubstr("GET /o/r/resolve/main/a%20b.onnx "));
  for (const std::string body : {"abd", "abc"}) {
    answer("302 Found", redirect);
    EXPECT_FALSE(fs::exists(target));
    answer("200 OK", "Content-Length: 3\r\n\r\n" + body);
  }
  EXPECT_EQ(fetched.get().value(), target);
  EXPECT_EQ(read_text_file(target).value(), "abc");
  EXPECT_EQ(start().get().value(), target);
  EXPECT_FALSE(is_called(0));
}

TEST_F(Fetch, SaysWhatIsMissingWithoutTryingAgain) {
  auto fetched = start();
  answer("404 Not Found", "X-Error-Code: RevisionNotFound\r\n\r\nno");
  EXPECT_THAT(fetched.get().error_or(Error{}).message,
              HasSubstr("revision \"main\" was not found"));
  EXPECT_FALSE(is_called(0));
}

TEST_F(Fetch, StopsWhileTheHubIsSilentAndLeavesNothing) {
  auto fetched = start();
  EXPECT_TRUE(is_called());
  stop.request_stop();
  EXPECT_EQ(fetched.get().error_or(Error{}).code, Code::kCancelled);
  EXPECT_TRUE(fs::is_empty(folder / ".partial"));
}

using PartialFiles = ScratchFolder;

TEST_F(PartialFiles, HaveOneHolderAndStartEmpty) {
  const fs::path path = write("part", "left by a crash");
  std::optional<PartialFile> first = PartialFile::try_claim(path).value();
  ASSERT_TRUE(first);
  EXPECT_FALSE(PartialFile::try_claim(path).value());
  ASSERT_TRUE(first->append("new"));
  ASSERT_TRUE(first->publish(folder / "a/whole"));
  EXPECT_EQ(read_text_file(folder / "a/whole").value(), "new");
  EXPECT_TRUE(PartialFile::try_claim(path).value());
}

}  // namespace
}  // namespace rateio::config::hub_test
