#include "net/grpc_pipeline.h"

#include <utility>

namespace rateio::net {

size_t GrpcPipeline::feed(std::string_view bytes) {
  const size_t used = held() == 0 ? read(bytes) : 0;
  held_.append(bytes.substr(used));
  return used;
}

size_t GrpcPipeline::resume() {
  const size_t used = read(std::string_view(held_).substr(start_));
  start_ += used;
  if (start_ > held_.size() / 2) held_.substr(std::exchange(start_, 0)).swap(held_);
  if (is_finished_) finish();
  return used;
}

size_t GrpcPipeline::footprint() const {
  return head_.footprint() + (reader_ ? reader_->footprint() : 0) + held_.size() +
         slots_.size() * sizeof(Slot) + answer_footprint_;
}

size_t GrpcPipeline::read(std::string_view bytes) {
  const auto has_room = [&] {
    return slots_.empty() || (slots_.size() < kMostOfACall && of_connection_ < kMostOfAConnection &&
                              Bytes{request_bytes_} < most_bytes_);
  };
  size_t used = 0;
  while (reader_ && used < bytes.size() && has_room()) {
    used += reader_->feed(bytes.substr(used));
    if (reader_->is_done()) deliver();
  }
  return reader_ ? used : bytes.size();
}

void GrpcPipeline::deliver() {
  auto request = std::exchange(reader_, head_)->take();
  // Where the next message starts is not known.
  if (!request) reader_.reset();
  std::shared_ptr<Slot> slot = add_slot(request ? request->body.size() : 0);
  deliver_(std::move(request), std::move(slot));
}

std::shared_ptr<GrpcPipeline::Slot> GrpcPipeline::add_slot(size_t request_size) {
  ++of_connection_;
  request_bytes_ += request_size;
  return slots_.emplace_back(std::make_shared<Slot>(request_size));
}

void GrpcPipeline::finish() {
  is_finished_ = true;
  if (held() > 0) return;
  if (awaits_client()) deliver();
  close({.headers = {{"content-type", "application/grpc"}}, .trailers = {{"grpc-status", "0"}}});
}

void GrpcPipeline::close(HttpResponse last) {
  if (reader_) fill(*add_slot(0), std::move(last));
}

void GrpcPipeline::fill(Slot& slot, HttpResponse answer) {
  if (answer.part != HttpResponse::Part::kNotLast) reader_.reset();
  answer_footprint_ += answer.footprint();
  slot.answer = std::move(answer);
}

HttpResponse GrpcPipeline::next_answer() {
  const std::shared_ptr<Slot> slot = std::move(slots_.front());
  slots_.pop_front();
  --of_connection_;
  request_bytes_ -= slot->request_size;
  answer_footprint_ -= slot->answer->footprint();
  return *std::move(slot->answer);
}

size_t GrpcPipeline::abandon() {
  reader_.reset();
  of_connection_ -= slots_.size();
  // The last first, so that none takes the place on a device of one that has just left it.
  for (auto left = std::exchange(slots_, {}); !left.empty(); left.pop_back()) {
    Slot& slot = *left.back();
    if (auto tell = std::exchange(slot.abandon, nullptr); tell && !slot.answer) tell();
  }
  return std::exchange(held_, {}).size() - std::exchange(start_, 0);
}

}  // namespace rateio::net
