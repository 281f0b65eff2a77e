#include "plan/advise/owner.h"

#include <algorithm>

namespace rateio::plan::advise {
namespace {

// Kubernetes cuts a generated name to this, and keeps its five random characters.
constexpr size_t kLongestPodName = 63;

// A name without its last word, and that word. Both are empty where it has only one.
std::pair<std::string_view, std::string_view> split_ending(std::string_view name) {
  const size_t dash = name.rfind('-');
  if (dash == std::string_view::npos || dash == 0) return {};
  return {name.substr(0, dash), name.substr(dash + 1)};
}

bool is_number(std::string_view word) {
  return !word.empty() && std::ranges::all_of(word, [](char c) { return c >= '0' && c <= '9'; });
}

// Kubernetes leaves out vowels, and the digits that look like them, so these are seldom words.
bool is_generated(std::string_view word, size_t shortest, size_t longest) {
  return word.size() >= shortest && word.size() <= longest &&
         word.find_first_not_of("bcdfghjklmnpqrstvwxz2456789") == std::string_view::npos;
}

bool is_template_hash(std::string_view word) { return is_generated(word, 6, 10); }

// A CronJob's Jobs end in the minutes since 1970, and before Kubernetes 1.21 in the seconds.
bool is_schedule_time(std::string_view word) {
  return is_number(word) &&
         ((word.size() == 8 && word[0] <= '3') || (word.size() == 10 && word[0] == '1'));
}

std::pair<std::string_view, std::string_view> guess_from_pod(std::string_view pod) {
  const auto [parent, last] = split_ending(pod);
  const auto [grandparent, middle] = split_ending(parent);
  if (is_generated(last, 5, 5)) {
    if (is_schedule_time(middle)) return {grandparent, "CronJob"};
    if (is_template_hash(middle)) return {grandparent, "Deployment"};
    // The pods of an indexed Job have their index before the random part.
    return {is_number(middle) && middle.size() <= 4 ? grandparent : parent, "Job"};
  }
  // In a name that was cut, what is left of the hash or the time runs into the random part.
  if (pod.size() == kLongestPodName && last.size() > 5) {
    const std::string_view left = last.substr(0, last.size() - 5);
    if (is_generated(last.substr(left.size()), 5, 5)) {
      if (left.size() >= 5 && left[0] <= '3' && is_number(left)) return {parent, "CronJob"};
      if (is_generated(left, 1, 10)) return {parent, "Deployment"};
    }
  }
  if (!is_number(last) || last.size() > 4) return {pod, "Pod"};
  // Kubeflow's training operator.
  if (middle == "worker" || middle == "master") return {grandparent, "Job"};
  return {parent, "StatefulSet"};
}

}  // namespace

Owner owner_of(const Holder& holder) {
  const auto guessed = [&](std::string_view name, std::string_view kind) {
    return Owner{holder.space, std::string(name), std::string(kind), true};
  };
  if (holder.owner_kind.empty()) {
    const auto [name, kind] = guess_from_pod(holder.pod);
    return guessed(name, kind);
  }
  const auto [parent, last] = split_ending(holder.owner_name);
  if (holder.owner_kind == "ReplicaSet" && is_template_hash(last)) {
    return guessed(parent, "Deployment");
  }
  if (holder.owner_kind == "Job" && is_schedule_time(last)) return guessed(parent, "CronJob");
  return {holder.space, holder.owner_name.empty() ? holder.pod : holder.owner_name,
          holder.owner_kind};
}

}  // namespace rateio::plan::advise
