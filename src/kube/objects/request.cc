#include "kube/objects/request.h"

#include <algorithm>

#include "base/number.h"
#include "base/text.h"
#include "kube/objects/names.h"

namespace rateio::kube {
namespace {

using cluster::Isolation;

constexpr int64_t kMebibyte = 1 << 20;
constexpr size_t kMostModelNames = 64;

std::vector<std::string_view> split_list(std::string_view text) {
  std::vector<std::string_view> items;
  for (const auto item : std::views::split(text, ',')) {
    if (const auto word = trim(std::string_view(item)); !word.empty()) items.push_back(word);
  }
  return items;
}

bool is_sidecar(Field init) { return init["restartPolicy"].text() == "Always"; }

Field limit_of(Field container, std::string_view name) {
  const Field resources = container["resources"];
  return resources["limits"][name] ? resources["limits"][name] : resources["requests"][name];
}

// 0 where it is not given.
Result<int64_t> read_whole(Field container, std::string_view name, int64_t most) {
  const Field limit = limit_of(container, name);
  if (!limit) return 0;
  const Result<int64_t> millis = read_millis(limit);
  if (!millis) return fail(Code::kInvalid, "has a {} that {}", name, millis.error().message);
  if (*millis % 1000 != 0 || *millis / 1000 > most) {
    return fail(Code::kInvalid, "has {}: {}, which must be a whole number up to {}{}", name,
                wire::to_string(*limit.json()), most,
                name == kCardsLimit && *millis < 1000
                    ? "; for a part of a card, ask for 1 with rateio.dev/gpu-memory"
                    : "");
  }
  return *millis / 1000;
}

Result<cluster::Ask> read_ask(Field container) {
  cluster::Ask ask;
  ask.cards = RATEIO_TRY(read_whole(container, kCardsLimit, cluster::kMostCardsOnNode));
  ask.memory_milli = RATEIO_TRY(read_whole(container, kMemoryMilliLimit, cluster::kWholeCard));
  ask.compute_milli = 10 * RATEIO_TRY(read_whole(container, kComputeLimit, 100));
  if (const Field memory = limit_of(container, kMemoryLimit)) {
    const Result<int64_t> millis = read_millis(memory);
    if (!millis || *millis < 1000 * kMebibyte || *millis / 1000 > kMebibyte << 24) {
      return fail(Code::kInvalid,
                  "has {}: {}, which is not from 1Mi to 16Ti; it is in bytes, so give it a unit, "
                  "as in 4Gi",
                  kMemoryLimit, wire::to_string(*memory.json()));
    }
    ask.card_mib = (*millis + 1000 * kMebibyte - 1) / (1000 * kMebibyte);
  }
  if (!limit_of(container, kCardsLimit) && ask != cluster::Ask()) ask.cards = 1;
  return ask;
}

// "1g.10gb" for all containers, or "main=1g.10gb,side=2g.20gb".
std::string profile_for(std::string_view annotation, std::string_view container) {
  for (const std::string_view item : split_list(annotation)) {
    const size_t sign = item.find('=');
    if (sign == std::string_view::npos) return lower(item);
    if (trim(item.substr(0, sign)) == container) return lower(trim(item.substr(sign + 1)));
  }
  return "";
}

Result<Part> read_part(Field container, Field annotations, std::optional<Isolation> isolation) {
  Part part{container["name"].string(), {}, RATEIO_TRY(read_ask(container))};
  cluster::Ask& ask = part.ask;
  if (ask.cards > 0) {
    ask.profile = profile_for(annotations[kProfileAnnotation].text(), part.container);
    ask.isolation = isolation;
  }
  RATEIO_TRY(check(ask));
  if (ask.cards > 1 && isolation == Isolation::kMps) {
    return fail(Code::kInvalid,
                "asks for {} cards under MPS, but a process can reach only one card's daemon; ask "
                "for one card, or set {} to time-slice, mig or whole",
                ask.cards, kIsolationAnnotation);
  }
  const auto is_part = [](uint32_t milli) { return milli % cluster::kWholeCard != 0; };
  if (ask.cards > 1 && !isolation &&
      (ask.card_mib > 0 || is_part(ask.memory_milli) || is_part(ask.compute_milli))) {
    ask.isolation = Isolation::kWhole;
    part.is_widened = true;
  }
  return part;
}

Result<std::optional<Isolation>> read_isolation(Field annotations) {
  const std::string_view name = trim(annotations[kIsolationAnnotation].text());
  const std::optional<Isolation> isolation = cluster::parse_isolation(name);
  if (!isolation && !name.empty()) {
    return fail(Code::kInvalid, "has {}: {}, which is none of time-slice, mps, mig and whole",
                kIsolationAnnotation, quote(name));
  }
  return isolation;
}

Result<std::vector<Part>> read_parts(Field pod) {
  const Field annotations = pod["metadata"]["annotations"];
  const std::optional<Isolation> isolation = RATEIO_TRY(read_isolation(annotations));
  std::vector<Field> containers = pod["spec"]["initContainers"].items();
  const size_t inits = containers.size();
  std::ranges::copy(pod["spec"]["containers"].items(), std::back_inserter(containers));
  std::vector<Part> parts;
  std::vector<std::string> forerunners;
  uint32_t cards_before = 0;
  for (size_t i = 0; i < containers.size(); ++i) {
    Result<Part> part = read_part(containers[i], annotations, isolation);
    if (!part) {
      return fail(Code::kInvalid, "has a container, {}, that {}",
                  quote(containers[i]["name"].text()), part.error().message);
    }
    if (part->ask.cards == 0) continue;
    if (i < inits && !is_sidecar(containers[i])) {
      forerunners.push_back(part->container);
      cards_before = std::max(cards_before, part->ask.cards);
      continue;
    }
    if (std::exchange(cards_before, 0) > part->ask.cards) break;
    part->forerunners = std::exchange(forerunners, {});
    parts.push_back(std::move(*part));
  }
  if (!forerunners.empty()) {
    return fail(Code::kInvalid,
                "has an init container, {}, that would use the cards of the next container with "
                "any; give that container at least as many",
                quote(forerunners.front()));
  }
  if (parts.size() > kMostParts) {
    return fail(Code::kTooLarge, "has {} containers with cards, and the limit is {}", parts.size(),
                kMostParts);
  }
  return parts;
}

Result<> read_gang(Field annotations, Request& request) {
  request.gang = trim(annotations[kGangAnnotation].text());
  const std::string_view size = trim(annotations[kGangSizeAnnotation].text());
  if (request.gang.empty() != size.empty()) {
    return fail(Code::kInvalid, "has only one of {} and {}, and a gang needs both", kGangAnnotation,
                kGangSizeAnnotation);
  }
  if (size.empty()) return {};
  request.gang_size = parse_as<uint32_t>(size).value_or(0);
  if (request.gang_size == 0 || request.gang_size > cluster::kLargestGang) {
    return fail(Code::kInvalid, "has {}: {}, which must be a whole number from 1 to {}",
                kGangSizeAnnotation, quote(size), cluster::kLargestGang);
  }
  if (request.gang_size == 1) request.gang.clear();
  if (request.gang_size > 1 && request.parts.size() > 1) {
    return fail(Code::kUnsupported,
                "is in a gang and has {} containers with cards; in a gang, give cards to only one",
                request.parts.size());
  }
  return {};
}

bool has_infeasible_resize(Field pod) {
  return std::ranges::any_of(pod["status"]["conditions"].items(), [](Field condition) {
    return condition["type"].text() == "PodResizePending" &&
           condition["reason"].text() == "Infeasible";
  });
}

// The most that runs at once: the containers with the sidecars, or an init container with the
// sidecars before it. What is being resized counts with the largest of what it asks for, has been
// allotted and has, but not with a size that its node has refused.
int64_t pod_request(Field pod, std::string_view resource) {
  const auto millis = [&](Field list) {
    // The API server has checked it, so one that cannot be read is too large.
    return list[resource]
               ? std::min(read_millis(list[resource]).value_or(INT64_MAX), INT64_MAX >> 8)
               : 0;
  };
  const bool is_refused = has_infeasible_resize(pod);
  const auto resized = [&](Field spec, Field status) {
    const int64_t asked = millis(spec["resources"]["requests"]);
    if (!status["resources"]) return asked;
    return std::max({is_refused ? 0 : asked, millis(status["allocatedResources"]),
                     millis(status["resources"]["requests"])});
  };
  const auto of = [&](Field container, std::string_view statuses) {
    for (const Field status : pod["status"][statuses].items()) {
      if (status["name"].text() == container["name"].text()) return resized(container, status);
    }
    return resized(container, {});
  };
  const Field spec = pod["spec"];
  const auto sum = [](int64_t a, int64_t b) { return std::min(a + b, INT64_MAX >> 8); };
  int64_t lasting = 0;
  int64_t peak = 0;
  for (const Field init : spec["initContainers"].items()) {
    const int64_t with = sum(lasting, of(init, "initContainerStatuses"));
    peak = std::max(peak, with);
    if (is_sidecar(init)) lasting = with;
  }
  for (const Field container : spec["containers"].items()) {
    lasting = sum(lasting, of(container, "containerStatuses"));
  }
  const bool has_own = static_cast<bool>(spec["resources"]["requests"][resource]);
  return millis(spec["overhead"]) +
         (has_own ? resized(spec, pod["status"]) : std::max(peak, lasting));
}

// In lower case, with a space before and after each word.
std::string words_of(std::string_view name) {
  std::string words = " ";
  for (const char c : lower(name) + ' ') {
    const bool is_gap = c == ' ' || c == '-' || c == '_';
    if (!is_gap || words.back() != ' ') words += is_gap ? ' ' : c;
  }
  return words;
}

// A name may be the product's, with more words than the model has: "NVIDIA A100-SXM4-80GB".
bool names_model(std::string_view name, std::string_view model) {
  const std::string has = words_of(model);
  const std::string wanted = words_of(name);
  bool has_any = false;
  for (const auto part : std::views::split(wanted, ' ')) {
    const std::string word = " " + std::string(std::string_view(part)) + " ";
    constexpr std::string_view kFillers =
        "  nvidia tesla geforce quadro sxm sxm2 sxm3 sxm4 sxm5 pcie hbm2e hbm3 hbm3e ";
    if (!has.contains(word) && !kFillers.contains(word)) return false;
    has_any = has_any || has.contains(word);
  }
  return has_any;
}

}  // namespace

uint32_t HostNeeds::mib() const {
  return std::min<uint64_t>((bytes + kMebibyte - 1) / kMebibyte, INT32_MAX);
}

HostNeeds read_host_needs(Field pod) {
  return {static_cast<uint32_t>(std::min<int64_t>(pod_request(pod, "cpu"), INT32_MAX)),
          static_cast<uint64_t>((pod_request(pod, "memory") + 999) / 1000)};
}

Result<Request> read_request(Field pod) {
  const Field annotations = pod["metadata"]["annotations"];
  Request request{RATEIO_TRY(read_parts(pod)), read_host_needs(pod)};
  if (const auto name = trim(annotations[kClassAnnotation].text()); !name.empty()) {
    request.rank = parse_class(name);
    if (!request.rank) {
      return fail(Code::kInvalid, "has {}: {}, which is none of online, batch and experiment",
                  kClassAnnotation, quote(name));
    }
  }
  for (const std::string_view name : split_list(annotations[kModelAnnotation].text())) {
    request.models.emplace_back(name);
  }
  if (request.models.size() > kMostModelNames) {
    return fail(Code::kTooLarge, "names more than {} models in {}", kMostModelNames,
                kModelAnnotation);
  }
  RATEIO_TRY(read_gang(annotations, request));
  request.priority = static_cast<int32_t>(pod["spec"]["priority"].integer().value_or(0));
  const std::chrono::seconds deadline(pod["spec"]["activeDeadlineSeconds"].integer().value_or(0));
  if (deadline.count() > 0 && deadline <= floor<std::chrono::seconds>(kLongestDuration)) {
    request.run_limit = deadline;
  }
  return request;
}

bool allows_model(std::span<const std::string> names, std::string_view model) {
  bool names_any = false;
  bool is_named = false;
  for (const std::string_view name : names) {
    const bool excludes = name.starts_with('!');
    const bool matches = names_model(name.substr(excludes ? 1 : 0), model);
    if (excludes && matches) return false;
    names_any = names_any || !excludes;
    is_named = is_named || matches;
  }
  return is_named || !names_any;
}

}  // namespace rateio::kube
