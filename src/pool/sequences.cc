#include "pool/sequences.h"

namespace rateio::pool {
namespace {

Sequences::LineKey line_of(const Waiting& feed) {
  return {feed.step.model, feed.work_class, feed.tenant};
}

}  // namespace

Sequences::Sequences(const Sequences& other)
    : requests_(other.requests_),
      unbegun_(other.unbegun_),
      bytes_(other.bytes_),
      latest_starts_(other.latest_starts_),
      sequences_(other.sequences_),
      lines_(other.lines_),
      stages_(other.stages_) {
  for (auto& [key, stage] : stages_) {
    for (Sequence*& seated : stage.seated) seated = &at(seated->next.sequence());
  }
}

void Sequences::admit(const Waiting& request) {
  requests_[request.request] = {key_of(request), request.step.bytes};
  ++unbegun_[key_of(request)];
  bytes_[request.tenant].count += request.step.bytes.count;
}

void Sequences::begin_by(RequestId request, Time time) {
  latest_starts_.emplace(requests_.at(request).latest_start = time, request);
}

void Sequences::begin(RequestId request) {
  Request& own = requests_.at(request);
  if (std::exchange(own.has_begun, true)) return;
  if (--unbegun_.at(own.key) == 0) unbegun_.erase(own.key);
  latest_starts_.erase({own.latest_start, request});
}

std::vector<SequenceId> Sequences::dismiss(RequestId request) {
  begin(request);
  const Request own = requests_.extract(request).mapped();
  bytes_.at(std::get<TenantId>(own.key)).count -= own.bytes.count;
  std::vector<SequenceId> left;
  for (auto entry = sequences_.lower_bound({request});
       entry != sequences_.end() && entry->first.request == request; ++entry) {
    left.push_back(entry->first);
  }
  return left;
}

std::vector<std::pair<RequestId, TenantId>> Sequences::requests() const {
  std::vector<std::pair<RequestId, TenantId>> all;
  all.reserve(requests_.size());
  for (const auto& [id, own] : requests_) all.emplace_back(id, std::get<TenantId>(own.key));
  return all;
}

size_t Sequences::count_unbegun(const Waiting& request) const {
  const auto found = unbegun_.find(key_of(request));
  return found == unbegun_.end() ? 0 : found->second;
}

Bytes Sequences::bytes_of(TenantId tenant) const {
  const auto found = bytes_.find(tenant);
  return found == bytes_.end() ? Bytes{} : found->second;
}

void Sequences::add(const Waiting& feed, Time turn) {
  sequences_[feed.sequence()] = {{.next = feed, .tokens = feed.step.rows}, turn};
}

void Sequences::erase(SequenceId id) {
  leave_line(id);
  sequences_.erase(id);
}

void Sequences::line_up(const Waiting& feed, Time now) {
  Entry& entry = sequences_.at(feed.sequence());
  entry.sequence.since = now;
  lines_[line_of(feed)].emplace(feed.rank.priority, entry.turn, feed.sequence());
}

void Sequences::leave_line(SequenceId id) {
  const Entry& entry = sequences_.at(id);
  const auto line = lines_.find(line_of(entry.sequence.next));
  if (line == lines_.end()) return;
  line->second.erase({entry.sequence.next.rank.priority, entry.turn, id});
  if (line->second.empty()) lines_.erase(line);
}

std::vector<Waiting> Sequences::take_from_lines(const std::function<bool(const Waiting&)>& filter) {
  std::vector<Waiting> taken;
  for (const auto& [key, line] : lines_) {
    for (const auto& [priority, turn, id] : line) {
      if (filter(at(id).next)) taken.push_back(at(id).next);
    }
  }
  for (const Waiting& feed : taken) leave_line(feed.sequence());
  return taken;
}

void Sequences::open_stage(ModelId model, DeviceId device, const Capacity& capacity) {
  stages_[{model, device}] = {.model = model, .device = device, .capacity = capacity};
}

Stage* Sequences::stage(ModelId model, DeviceId device) {
  const auto found = stages_.find({model, device});
  return found == stages_.end() ? nullptr : &found->second;
}

std::set<RequestId> Sequences::requests_on(const Stage& stage) const {
  std::set<RequestId> requests;
  for (const auto& [id, entry] : sequences_) {
    const Waiting& feed = entry.sequence.next;
    if (feed.step.model == stage.model && feed.device == stage.device) requests.insert(id.request);
  }
  return requests;
}

}  // namespace rateio::pool
