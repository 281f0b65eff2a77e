#include "kube/client/reader.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

namespace rateio::kube {
namespace {

using std::chrono::seconds;

// Just over the minute after which the server gives up.
constexpr Duration kPageTimeout = seconds(65);
// The server is asked to end a watch after one to two of these. One that it does not end is dead,
// which nothing else would show behind a load balancer that keeps the connection open.
constexpr seconds kWatchSpan(45);
constexpr seconds kWatchGrace(10);

std::string with_selectors(const Query& query) {
  std::string path = query.path + "?";
  if (!query.labels.empty()) path += "labelSelector=" + net::percent_encode(query.labels) + "&";
  if (!query.fields.empty()) path += "fieldSelector=" + net::percent_encode(query.fields) + "&";
  return path;
}

Code code_of_status(int status) {
  if (status == 401 || status == 403) return Code::kUnauthenticated;
  if (status == 404) return Code::kNotFound;
  if (status == 429) return Code::kOverloaded;
  return status == 400 ? Code::kInvalid : Code::kUnavailable;
}

// The server has forgotten the version, or has not reached it, as when it is restored from a
// backup.
bool has_lost_version(int status, Field body) {
  const auto is_ahead = [](Field cause) {
    return cause["reason"].text() == "ResourceVersionTooLarge";
  };
  return status == 410 || std::ranges::any_of(body["details"]["causes"].items(), is_ahead);
}

}  // namespace

CollectionReader::CollectionReader(Endpoint& endpoint, const Query& query, std::stop_token stop)
    : endpoint_(endpoint),
      name_(printable(query.path.substr(query.path.rfind('/') + 1))),
      path_(with_selectors(query)),
      stop_(std::move(stop)),
      wake_(stop_, [this] { connections_.wake(); }) {}

void CollectionReader::sleep_until(Time time) {
  while (now() < time && !stop_.stop_requested()) connections_.wait(time);
}

TryOutcome CollectionReader::try_once(const ApiRequest& request, Time hang_up_at) {
  Result<Credentials::Shared> credential = endpoint_.credentials().get(now(), stop_);
  if (!credential) return unsent(credential.error());
  ApiTransfer transfer(endpoint_, connections_, request, std::move(*credential), this);
  while (connections_.advance().empty()) {
    if (stop_.stop_requested()) return unsent({.message = "it was cancelled"});
    if (now() >= hang_up_at) return {{.status = 200}};
    connections_.wait(hang_up_at);
  }
  return transfer.finish(stop_);
}

TryOutcome CollectionReader::get_page(const std::string& place) {
  Retries retries(Verb::kGet, now(), endpoint_.draw_seed());
  while (true) {
    sleep_until(endpoint_.book_turn(now()));
    // With no resourceVersion, the server answers with what is current.
    std::string path = fmt::format("{}limit={}", path_, page_size_);
    if (!place.empty()) path += "&continue=" + net::percent_encode(place);
    TryOutcome outcome = try_once({.path = path, .timeout = kPageTimeout, .is_large = true});
    if (outcome.fault == TryOutcome::Fault::kTooLarge && page_size_ > 1) {
      page_size_ = std::max<size_t>(page_size_ / 4, 1);
      continue;
    }
    const std::optional<Time> again = retries.after(outcome, now());
    if (!again) return outcome;
    sleep_until(*again);
  }
}

Result<std::string> CollectionReader::list(const Put& put, IfExpired if_expired) {
  std::string place;
  while (true) {
    const Reply reply = get_page(place).reply;
    const Field page(reply.body);
    const std::string next = page["metadata"]["continue"].string();
    const bool may_go_on =
        reply.status == 410 && if_expired == IfExpired::kGoOnWithNewer && !next.empty();
    if (!reply.succeeded() && !may_go_on) {
      return fail(code_of_status(reply.status), "cannot list {}: {}", name_, reply.message);
    }
    std::string version = page["metadata"]["resourceVersion"].string();
    // Taking any other JSON for an empty list would say that every object is gone.
    if ((next.empty() && version.empty()) || (!next.empty() && next == place)) {
      return fail(Code::kInvalid, "cannot list {}: the reply is not a list of Kubernetes", name_);
    }
    for (const Field item : page["items"].items()) put(*item.json());
    if (next.empty()) return version;
    place = next;
  }
}

CollectionReader::Watched CollectionReader::watch(const Watcher& watcher, std::string& version,
                                                  Time until) {
  Watched watched;
  const auto on_line = [&](std::string_view line) {
    const Json event = wire::parse_json(line).value_or(Json());
    const std::string_view type = Field(event)["type"].text();
    const Field item = Field(event)["object"];
    const std::string_view reached = item["metadata"]["resourceVersion"].text();
    if (type == "ERROR" || reached.empty()) {
      const int64_t status = item["code"].integer().value_or(0);
      watched.must_list = status != 429;
      if (status == 410) return false;
      watched.trouble = type == "ERROR" ? printable(item["message"].text()) : "";
      if (watched.trouble.empty()) watched.trouble = "the server sent what is not an event";
      return false;
    }
    if (type == "ADDED" || type == "MODIFIED") watcher.put(*item.json());
    if (type == "DELETED") watcher.removed(*item.json());
    version = reached;
    watched.has_advanced = true;
    return !stop_.stop_requested();
  };
  const seconds span = kWatchSpan + seconds(endpoint_.draw_seed() % kWatchSpan.count());
  const std::string path =
      fmt::format("{}watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
                  path_, span.count(), net::percent_encode(version));
  const Time begun = now();
  const TryOutcome outcome =
      try_once({.path = path, .timeout = span + kWatchGrace, .on_line = on_line}, until);
  const Reply& reply = outcome.reply;
  watched.has_advanced |= reply.succeeded() && now() >= std::min(until, begun + kWatchGrace);
  watched.retry_after = std::min<Duration>(outcome.retry_after.value_or(Duration(0)), kWatchSpan);
  const bool has_lost = has_lost_version(reply.status, reply.body);
  watched.must_list |= has_lost || outcome.fault == TryOutcome::Fault::kTooLarge;
  if (!reply.succeeded() && !has_lost && !outcome.has_new_credential) {
    watched.trouble = reply.message;
  }
  return watched;
}

void CollectionReader::note_trouble(const std::string& trouble) {
  if (stop_.stop_requested()) return;
  if (trouble.empty()) {
    if (std::exchange(has_logged_trouble_, false)) log::info("reading {} again", name_);
    return;
  }
  // libcurl's words have timings in them.
  std::string kind = trouble;
  std::erase_if(kind, [](char c) { return c >= '0' && c <= '9'; });
  if (!troubles_.allows(kind, now())) return;
  log::warning("{}; trying again", trouble);
  has_logged_trouble_ = true;
}

void CollectionReader::follow(const Watcher& watcher) {
  Backoff backoff(endpoint_.draw_seed());
  std::string version;
  Time list_at = Time::min();
  while (!stop_.stop_requested()) {
    if (now() >= list_at) {
      watcher.list_begun();
      Result<std::string> listed = list(watcher.put, IfExpired::kFail);
      note_trouble(listed ? "" : listed.error().message);
      if (!listed) {
        sleep_until(now() + backoff.next());
        continue;
      }
      watcher.list_whole();
      version = std::move(*listed);
      list_at = now() + std::min(watcher.relist, kLongestDuration);
    }
    const Watched watched = watch(watcher, version, list_at);
    if (watched.must_list) list_at = Time::min();
    if (watched.has_advanced) {
      backoff.reset();
      note_trouble("");
    }
    if (!watched.trouble.empty()) {
      note_trouble(fmt::format("cannot watch {}: {}", name_, watched.trouble));
    }
    if (!watched.has_advanced || !watched.trouble.empty()) {
      sleep_until(now() + watched.retry_after + backoff.next());
    }
  }
}

}  // namespace rateio::kube
