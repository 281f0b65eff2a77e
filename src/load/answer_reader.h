// Reads a successful reply of OpenAI's API as it arrives. It reads no clock.
#pragma once

#include "load/answer.h"
#include "load/event_reader.h"
#include "net/client_message.h"

namespace rateio::wire {
struct Json;
}

namespace rateio::load {

inline constexpr Bytes kLongestAnswer = mebibytes(256);
inline constexpr size_t kMostAnswerChoices = 128;

class AnswerReader {
 public:
  // A reply that is not streamed is that of /v1/embeddings.
  AnswerReader(bool is_streamed, TokenCounts wanted)
      : is_streamed_(is_streamed), answer_{.wanted = wanted} {}

  // `bytes` of the body came at `time`. False once it has failed, so that the rest is of no use.
  bool read(std::string_view bytes, Duration time);

  // Takes the call's reply, and makes it say how the answer went: an error in the stream becomes
  // the refusal that it stands for, and a stream that was cut short a broken connection.
  void finish(net::ClientReply& reply);

  // Its counts of tokens are set by finish().
  const Answer& answer() const { return answer_; }

 private:
  Result<> read_events(std::string_view bytes, Duration time);
  Result<> read_event(const Event& event, Duration time);
  Result<> read_choice(const wire::Json& choice, Duration time);
  void read_usage(const wire::Json& usage);
  Result<> read_embeddings();
  Result<> check_end() const;

  bool is_streamed_;
  Answer answer_;
  EventReader events_;
  // All of a body that is not streamed, and the start of one that is.
  std::string body_;
  uint64_t size_ = 0;
  std::vector<std::optional<Duration>> last_by_choice_;
  bool has_event_ = false;
  bool has_finish_ = false;
  bool is_done_ = false;
  std::optional<std::string> failure_;
  // The HTTP status that an error in the stream stands for, if it says.
  int failure_status_ = 0;
};

// The message in any of the shapes that servers give an error, or else the body as it is.
std::string error_message(std::string_view body);

}  // namespace rateio::load
