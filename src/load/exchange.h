#pragma once

#include "base/clock.h"
#include "load/answer_reader.h"
#include "load/openai_requests.h"

namespace rateio::load {

// A request to OpenAI's API, joined to the reader of its answer. It must outlive its call.
struct Exchange {
  // The answer's times count from `zero`.
  Exchange(OpenAiRequest written, bool is_streamed, Time zero)
      : request(std::move(written.http)), reader(is_streamed, written.wanted) {
    request.on_body = [this, zero](std::string_view bytes) {
      return reader.read(bytes, now() - zero);
    };
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  // An answer that keeps coming is waited for, up to the longest timeout.
  Duration deadline(Duration due, Duration timeout) const {
    const std::vector<Duration>& times = reader.answer().times;
    return std::min((times.empty() ? due : times.back()) + timeout, due + kLongestTimeout);
  }

  net::ClientRequest request;
  AnswerReader reader;
};

}  // namespace rateio::load
