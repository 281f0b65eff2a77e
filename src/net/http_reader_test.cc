#include "net/http_reader.h"

#include <gmock/gmock.h>

#include "net/allowance.h"
#include "net/compression.h"

namespace rateio::net::http_reader_test {
namespace {

// Feeds `bytes` in pieces, as a socket might, and returns the requests up to the first problem.
std::expected<std::vector<HttpRequest>, HttpProblem> read_all(std::string_view bytes,
                                                              size_t piece = 1000) {
  HttpReader reader(Bytes{100});
  std::vector<HttpRequest> requests;
  std::string received;
  for (size_t at = 0; at < bytes.size(); at += piece) {
    received += bytes.substr(at, piece);
    while (true) {
      received.erase(0, RATEIO_TRY(reader.feed(received)));
      if (!reader.is_done()) break;
      requests.push_back(RATEIO_TRY(reader.take()));
    }
  }
  return requests;
}

std::string post(std::string_view coding, std::string_view body) {
  return "POST / HTTP/1.1\r\nContent-Encoding: " + std::string(coding) +
         "\r\nContent-Length: " + std::to_string(body.size()) + "\r\n\r\n" + std::string(body);
}

std::string squeezed(std::string_view text, Coding coding) {
  return std::string(compress(std::vector{Buffer::copy_of(text)}, coding).view());
}

TEST(HttpReader, PipelinedRequestsAreTheSameHoweverTheyAreCut) {
  const std::string bytes =
      "POST /a HTTP/1.1\r\ncontent-length: 5\r\n\r\nhello\r\n"
      "POST /b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nwo\r\n3\r\nrld\r\n0\r\n\r\n"
      "GET /c%20d//e%zz?f=g HTTP/1.0\r\n\r\n";
  for (size_t piece = 1; piece <= bytes.size(); ++piece) {
    SCOPED_TRACE(piece);
    const auto requests = read_all(bytes, piece).value();
    ASSERT_EQ(requests.size(), 3);
    EXPECT_EQ(requests[0].body.view(), "hello");
    EXPECT_EQ(requests[1].body.view(), "world");
    EXPECT_TRUE(requests[1].keep_alive);
    EXPECT_FALSE(requests[2].keep_alive);
    EXPECT_THAT(requests[2].path(), testing::ElementsAre("c d", "e%zz"));
  }
}

TEST(HttpReader, EachLimitAndMistakeHasItsStatus) {
  const std::string chunked = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
  std::string many_headers = "GET / HTTP/1.1\r\n";
  while (many_headers.size() < 20'000) many_headers += "A: b\r\n";
  for (const auto& [bytes, status] : std::vector<std::pair<std::string, int>>{
           {"POST / HTTP/1.1\r\nContent-Length: 101\r\n\r\n", 413},
           {chunked + "65\r\n", 413},
           {post("gzip", squeezed(std::string(101, 'x'), Coding::kGzip)), 413},
           {"GET /" + std::string(20'000, 'x'), 431},
           {many_headers, 431},
           {post("br", "x"), 415},
           {post("gzip", squeezed("hello", Coding::kGzip).substr(0, 12)), 400},
           {"POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400},
           {"POST / HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n", 400},
           {"\x16\x03\x01 TLS\r\n\r\n", 400}}) {
    const auto result = read_all(bytes);
    ASSERT_FALSE(result) << bytes.substr(0, 60);
    EXPECT_EQ(result.error().status, status) << bytes.substr(0, 60);
  }
}

TEST(HttpReader, ACompressedBodyMayFillTheLimit) {
  const std::string half(50, 'x');
  const std::string two_members = squeezed(half, Coding::kGzip) + squeezed(half, Coding::kGzip);
  EXPECT_EQ(read_all(post("GZIP", two_members))->at(0).body.view(), half + half);
  EXPECT_EQ(read_all(post("deflate", squeezed(half, Coding::kDeflate)))->at(0).body.view(), half);
}

TEST(HttpReader, ABodyThatInflatesALotIsLeftForLaterAndMayFillTheLimit) {
  const std::string text(200'000, 'x');
  HttpReader reader(mebibytes(1));
  ASSERT_TRUE(reader.feed(post("gzip", squeezed(text, Coding::kGzip))));
  HttpRequest request = reader.take().value();
  EXPECT_EQ(request.coding, "gzip");
  EXPECT_EQ(inflate_body(request, Bytes{text.size() - 1}).error().status, 413);
  ASSERT_TRUE(inflate_body(request, Bytes{text.size()}));
  EXPECT_TRUE(request.body.view() == text && request.coding.empty());
}

TEST(HttpReader, AChunkedBodyTakesRoomAsItGrows) {
  Allowance allowance(Bytes{100}, Bytes{100});
  const auto other = allowance.lease({});
  HttpReader reader(mebibytes(1), [&](HttpRequest& head, size_t /*size*/) {
    head.room = allowance.lease({});
    return std::nullopt;
  });
  const std::string chunk = "\r\n100\r\n" + std::string(256, 'x');
  ASSERT_TRUE(reader.feed("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n" + chunk));
  EXPECT_FALSE(other->resize(1));
  EXPECT_TRUE(reader.feed(chunk).error().invites_retry);
  reader.reset();
  EXPECT_TRUE(other->resize(1));
}

TEST(HttpReader, HeadersAreCounted) {
  std::string head = "GET / HTTP/1.1\r\n";
  for (size_t i = 0; i < HttpReader::kMostHeaders; ++i) head += "a:\r\n";
  EXPECT_TRUE(read_all(head + "\r\n"));
  EXPECT_EQ(read_all(head + "a:\r\n\r\n").error().status, 431);
}

TEST(Compression, FollowsTheClientsWeights) {
  EXPECT_EQ(preferred_coding("br, gzip, deflate"), Coding::kGzip);
  EXPECT_EQ(preferred_coding("gzip;q=0.5, Deflate"), Coding::kDeflate);
  EXPECT_EQ(preferred_coding("gzip; q=0"), Coding::kIdentity);
}

}  // namespace
}  // namespace rateio::net::http_reader_test
