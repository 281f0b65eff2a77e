// The pool's rules for a run's working memory.
#include "pool/pool.h"

namespace rateio::pool {

// What the step is known to need in a run of its own, but no more than it could ever be given.
Bytes Pool::memory_needed(const Waiting& waiting, const Copy& copy) const {
  const Bytes needed =
      std::max(waiting.memory, copy.working.at_least(RunSize{}.with(waiting.step)));
  return std::min(
      needed, residency_.most_for_a_run(waiting.step.model, waiting.tenant, copy.device).available);
}

// If not, room is made for it.
bool Pool::has_memory_for(const Waiting& waiting, const Copy& copy) {
  const Bytes room = residency_.room_for(waiting, copy.device);
  if (std::max(waiting.memory, copy.working.expected(RunSize{}.with(waiting.step))) <= room) {
    return true;
  }
  const Bytes needed = memory_needed(waiting, copy);
  if (needed <= room) return true;
  Residency::Want& want = cramped_[key_of(waiting)];
  if (!is_still_cramped(want)) {
    want = {waiting.step.model, waiting.tenant, waiting.work_class, now_};
    residency_.wake();
  } else if (want.room &&
             (want.room->request != waiting.request || want.room->device != copy.device)) {
    return false;
  }
  want.room = {waiting.request, copy.device, needed};
  return false;
}

bool Pool::is_still_cramped(const Residency::Want& want) const {
  const Backlog& own = queue(want.work_class).backlog(want.tenant);
  // A flow may have gone on to another model.
  return want.room && own.find(want.room->request) && own.totals(want.model).steps > 0 &&
         devices_.copy(want.model, want.room->device) != nullptr &&
         quotas_[index_of(want.tenant)].spent_until() <= now_;
}

// The most rows, up to `rows`, that there is memory to run together.
uint32_t Pool::rows_that_fit(const Mates& mates, const Copy& copy, uint32_t rows) {
  const Waiting& head = mates.head();
  Bytes room = residency_.room_for(head, copy.device);
  // A lower class may be paused for long with all that it holds.
  if (head.work_class != Class::kOnline) room.count /= 2;
  const auto needs = [&](uint32_t count) {
    return copy.working.expected({count, std::max(mates.sizes.most, head.step.row_size)});
  };
  if (needs(rows) <= room) return rows;
  residency_.note_wish(copy.device, needs(rows));
  while (rows > head.step.rows && needs(rows) > room) rows = rows * 3 / 4;
  return std::max(rows, head.step.rows);
}

Residency::Lease Pool::lease_for(const Waiting& head, RunSize size, const Copy& copy) {
  // It stopped at its first refusal, so it may need more than it had asked for by then.
  const Bytes expected = std::max(head.memory + head.memory, copy.working.expected(size));
  const Bytes memory = std::min(expected, residency_.room_for(head, copy.device));
  const auto want = cramped_.find(key_of(head));
  if (want != cramped_.end() && want->second.room && want->second.room->request == head.request) {
    cramped_.erase(want);
    residency_.wake();
  }
  return residency_.begin_run(head.step.model, copy.device, head.tenant, head.work_class, memory);
}

// The members of a batch run again in smaller ones. A step that was alone gets more memory, or is
// refused if there can be no more.
void Pool::learn_memory(const Run& run, const RunFinished& event) {
  const Waiting& head = run.steps.front();
  if (head.step.is_feed()) return;
  const bool was_alone = run.steps.size() == 1;
  if (event.complete || (event.out_of_memory && !was_alone)) {
    devices_.known_copy(head.step.model, run.device).working.observe(run.size, event.memory);
  }
  const auto request = requests_.find(head.request);
  if (!event.out_of_memory || !was_alone || request == requests_.end()) return;
  Shortage most = residency_.most_for_a_run(head.step.model, head.tenant, run.device);
  const Bytes had = run.lease.allowance();
  if (had >= most.available || event.memory > most.available) {
    most.needed = std::max(event.memory, had);
    answer(head.request, Outcome::kRunTooLarge, most, head.step.model);
    return;
  }
  const uint64_t asked = std::max(event.memory, had).count;
  request->second.terms.memory = std::min(most.available, Bytes{asked + asked / 16 + 1});
}

}  // namespace rateio::pool
