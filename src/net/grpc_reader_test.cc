#include "net/grpc_reader.h"

#include <gtest/gtest.h>

#include "net/compression.h"

namespace rateio::net::grpc_reader_test {
namespace {

std::expected<HttpRequest, HttpProblem> read(std::string_view bytes, size_t piece = 1000,
                                             std::string_view coding = "gzip") {
  GrpcReader reader(Bytes{100});
  reader.add_header("grpc-encoding", coding);
  for (size_t at = 0; at < bytes.size(); at += piece) reader.feed(bytes.substr(at, piece));
  return reader.take();
}

std::string compressed(const std::string& message) {
  const Buffer squeezed = compress(std::vector{Buffer::copy_of(message)}, Coding::kGzip);
  return "\1" + grpc_prefix(squeezed.size()).substr(1) + std::string(squeezed.view());
}

TEST(GrpcReader, TheFirstMessageIsTheSameHoweverItIsCut) {
  for (const std::string& bytes :
       {grpc_prefix(5) + "hello" + grpc_prefix(1) + "x", compressed("hello")}) {
    for (size_t piece = 1; piece <= bytes.size(); ++piece) {
      EXPECT_EQ(read(bytes, piece)->body.view(), "hello") << piece;
    }
  }
  EXPECT_TRUE(read(grpc_prefix(0))->body.empty());
}

TEST(GrpcReader, EachLimitAndMistakeHasItsStatus) {
  EXPECT_EQ(read(grpc_prefix(101)).error().status, 413);
  EXPECT_EQ(read(compressed(std::string(101, 'x'))).error().status, 413);
  EXPECT_EQ(read(compressed("hello"), 1000, "snappy").error().status, 415);
  EXPECT_EQ(read(grpc_prefix(0), 1000, std::string(20'000, 'x')).error().status, 431);
  EXPECT_EQ(read(grpc_prefix(5) + "hell").error().status, 400);
  EXPECT_EQ(read("").error().status, 400);
}

}  // namespace
}  // namespace rateio::net::grpc_reader_test
