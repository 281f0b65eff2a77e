#pragma once

#include "pool/stage.h"

namespace rateio::pool {

// The requests to language models, their sequences, and the lines in which those wait for a seat.
// It keeps the books, and leaves the choices to the Pool.
class Sequences {
 public:
  using LineKey = std::tuple<ModelId, Class, TenantId>;
  // In the order of service, and never empty.
  using Line = std::set<std::tuple<uint8_t, Time, SequenceId>>;
  using Stages = std::map<std::pair<ModelId, DeviceId>, Stage>;

  Sequences() = default;
  // A copy seats its own sequences.
  Sequences(const Sequences& other);
  Sequences& operator=(const Sequences&) = delete;

  // From its arrival. A request *begins* with the first run of one of its feeds.
  void admit(const Waiting& request);
  void begin_by(RequestId request, Time time);
  void begin(RequestId request);
  // Returns the sequences that it still has, for the caller to erase.
  std::vector<SequenceId> dismiss(RequestId request);
  std::vector<std::pair<RequestId, TenantId>> requests() const;
  // With the same tenant, model and class.
  size_t count_unbegun(const Waiting& request) const;
  Bytes bytes_of(TenantId tenant) const;
  // The requests that have not begun, by when they were to.
  std::set<std::pair<Time, RequestId>>& latest_starts() { return latest_starts_; }

  void add(const Waiting& feed, Time turn);
  Sequence& at(SequenceId id) { return sequences_.at(id).sequence; }
  void erase(SequenceId id);

  void line_up(const Waiting& feed, Time now);
  void leave_line(SequenceId id);
  std::vector<Waiting> take_from_lines(const std::function<bool(const Waiting&)>& filter);
  const std::map<LineKey, Line>& lines() const { return lines_; }

  void open_stage(ModelId model, DeviceId device, const Capacity& capacity);
  // Null where the device has no such copy.
  Stage* stage(ModelId model, DeviceId device);
  Stages& stages() { return stages_; }
  const Stages& stages() const { return stages_; }
  // The requests of its residents.
  std::set<RequestId> requests_on(const Stage& stage) const;

 private:
  struct Request {
    Waits::Key key;
    Bytes bytes;
    bool has_begun = false;
    Time latest_start = kNever;
  };
  struct Entry {
    Sequence sequence;
    // Its place in line, which it has again after losing its seat.
    Time turn;
  };

  std::map<RequestId, Request> requests_;
  std::map<Waits::Key, size_t> unbegun_;
  std::map<TenantId, Bytes> bytes_;
  std::set<std::pair<Time, RequestId>> latest_starts_;
  std::map<SequenceId, Entry> sequences_;
  std::map<LineKey, Line> lines_;
  Stages stages_;
};

}  // namespace rateio::pool
