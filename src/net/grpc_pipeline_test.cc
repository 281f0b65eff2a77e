#include "net/grpc_pipeline.h"

#include <gtest/gtest.h>

namespace rateio::net::grpc_pipeline_test {
namespace {

std::string framed(const std::string& message) { return grpc_prefix(message.size()) + message; }

class Pipeline : public testing::Test {
 protected:
  void answer(size_t request, int mark) {
    pipeline.fill(*slots.at(request), {.status = mark, .part = HttpResponse::Part::kNotLast});
  }

  size_t of_connection = 0;
  std::vector<std::string> requests;
  std::vector<std::shared_ptr<GrpcPipeline::Slot>> slots;
  GrpcPipeline pipeline{
      GrpcReader(Bytes{100}), Bytes{100}, of_connection, [this](auto request, auto slot) {
        requests.emplace_back(request ? request->body.view() : request.error().message);
        slots.push_back(std::move(slot));
      }};
};

TEST_F(Pipeline, FindsMessagesHoweverTheyAreCutAndAnswersInTheirOrder) {
  for (const char byte : framed("one") + framed("")) EXPECT_EQ(pipeline.feed({&byte, 1}), 1);
  pipeline.feed(framed("three") + framed("cut").substr(0, 6));
  EXPECT_TRUE(pipeline.awaits_client());
  pipeline.finish();
  EXPECT_EQ(requests, (std::vector<std::string>{"one", "", "three",
                                                "the call ended before its message did"}));
  answer(1, 2);
  EXPECT_FALSE(pipeline.has_answer());
  answer(0, 1);
  EXPECT_EQ(pipeline.next_answer().status, 1);
  EXPECT_EQ(pipeline.next_answer().status, 2);
  EXPECT_FALSE(pipeline.has_answer());
}

TEST_F(Pipeline, GoesOnOneAtATimeOnAFullConnection) {
  of_connection = GrpcPipeline::kMostOfAConnection;
  EXPECT_EQ(pipeline.feed(framed("a") + framed("b")), 6);
  pipeline.finish();
  EXPECT_EQ(pipeline.resume(), 0);
  answer(0, 1);
  pipeline.next_answer();
  EXPECT_EQ(pipeline.resume(), 6);
  answer(1, 2);
  EXPECT_EQ(pipeline.next_answer().status, 2);
  EXPECT_EQ(pipeline.next_answer().trailers.at(0).value, "0");
  EXPECT_EQ(of_connection, GrpcPipeline::kMostOfAConnection);
}

TEST_F(Pipeline, AbandonsOnlyWhatHasNoAnswerAndGivesBackItsRoom) {
  pipeline.feed(framed("a") + framed("b"));
  std::string told;
  for (size_t i = 0; i < 2; ++i) slots[i]->abandon = [&, i] { told += requests[i]; };
  answer(0, 1);
  pipeline.abandon();
  EXPECT_EQ(told, "b");
  EXPECT_EQ(of_connection, 0);
}

}  // namespace
}  // namespace rateio::net::grpc_pipeline_test
