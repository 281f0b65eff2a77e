#include "kube/scheduler/vetting.h"

#include <absl/strings/str_replace.h>

#include <algorithm>

#include "kube/scheduler/book.h"

namespace rateio::kube {
namespace {

template <typename T>
std::vector<const T*> addresses(std::span<const T> items) {
  std::vector<const T*> found;
  for (const T& item : items) found.push_back(&item);
  return found;
}

}  // namespace

// A book that is empty between calls.
struct Vetting::State {
  Book book;
  bool admits_impossible;
};

Vetting::Vetting(std::span<const NodeObject> nodes, std::span<const TenantObject> tenants,
                 const Rules& rules)
    : state_(new State{{addresses(nodes), addresses(tenants), {rules.cluster.isolation, {}, {}}},
                       rules.admits_impossible}) {}

Vetting::Vetting(Vetting&&) noexcept = default;
Vetting& Vetting::operator=(Vetting&&) noexcept = default;
Vetting::~Vetting() = default;

Result<Class> Vetting::class_of(std::string_view space, std::optional<Class> asked) const {
  const Roster& roster = state_->book.roster();
  return roster.class_for(RATEIO_TRY(roster.tenant_of(space)), asked);
}

Result<> Vetting::check(std::string_view space, const Request& request) {
  Book& book = state_->book;
  const PodObject pod{.id = {std::string(space)}, .host = request.host, .request = request};
  // The other pods of a gang may ask for less, so each is judged alone.
  RATEIO_TRY(book.submit(PodKey{}, pod, Time(), nullptr, true));
  const cluster::Reason reason = book.why(PodKey{}, Time());
  book.end(PodKey{});
  if (reason.blocker == cluster::Blocker::kNothing) return {};
  if (reason.blocker == cluster::Blocker::kLimit) {
    // The tenant has no pods in this book, but it may well have in the cluster.
    return fail(Code::kOverQuota, "{}",
                absl::StrReplaceAll(reason.text, {{" is at 0 of its limit ", " has a limit "}}));
  }
  if (state_->admits_impossible) return {};
  if (book.site().fleet().ids().empty()) {
    return fail(Code::kUnavailable,
                "cannot run, since no node has opted in and reported its cards; label one with "
                "rateio.dev/share=true");
  }
  return fail(Code::kInvalid, "{}", reason.text);
}

}  // namespace rateio::kube
