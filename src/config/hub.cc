#include "config/hub.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <mutex>

#include "base/log.h"
#include "base/text.h"
#include "config/names.h"
#include "config/partial_file.h"
#include "config/progress.h"
#include "config/text_file.h"
#include "net/download.h"

namespace rateio::config {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr int kAttempts = 4;
constexpr Duration kFirstPause = 250ms;
// The hub counts requests in windows of this length.
constexpr std::chrono::seconds kLongestPause = 5min;

Result<> pause(Duration length, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, length, [] { return false; });
  if (stop.stop_requested()) return fail(Code::kCancelled, "the download was cancelled");
  return {};
}

// Here and below, the variables are read as the hub's own client reads them.
bool is_switched_on(const std::string& variable) {
  constexpr auto kYes = std::to_array<std::string_view>({"1", "on", "yes", "true"});
  return std::ranges::contains(kYes, lower(environment_variable(variable)));
}

// Where `hf auth login` leaves it.
std::string token_file() {
  for (const auto& [variable, rest] :
       {std::pair("HF_TOKEN_PATH", ""), std::pair("HF_HOME", "/token"),
        std::pair("XDG_CACHE_HOME", "/huggingface/token")}) {
    if (const std::string set = environment_variable(variable); !set.empty()) return set + rest;
  }
  return "~/.cache/huggingface/token";
}

// Empty where there is none.
Result<std::string> find_token() {
  const auto checked = [](std::string_view token, std::string_view source) -> Result<std::string> {
    if (std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; })) {
      return std::string(token);
    }
    return fail(Code::kInvalid, "{} holds a space or a character that no token has", source);
  };
  for (const char* variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    const std::string token = environment_variable(variable);
    if (!token.empty()) return checked(token, variable);
  }
  std::error_code error;
  const Result<fs::path> file = resolve_path(token_file(), fs::current_path(error));
  if (is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") || !file ||
      !fs::is_regular_file(*file, error)) {
    return "";
  }
  // Another user's file is no reason to go without a public model.
  return checked(trim(read_text_file(*file).value_or("")), printable(file->string()));
}

Result<net::Download> request_for(const HubFile& file) {
  if (is_switched_on("HF_HUB_OFFLINE")) {
    return fail(Code::kInvalid, "it is not in the cache, and HF_HUB_OFFLINE is set");
  }
  std::string endpoint = environment_variable("HF_ENDPOINT");
  if (endpoint.empty()) endpoint = "https://huggingface.co";
  if (!lower(endpoint).starts_with("https://") && !lower(endpoint).starts_with("http://")) {
    return fail(Code::kInvalid, "HF_ENDPOINT must start with https:// or http://");
  }
  while (endpoint.ends_with('/')) endpoint.pop_back();
  std::string token = RATEIO_TRY(find_token());
  net::Download request{
      .url = fmt::format("{}/{}/resolve/{}/{}", endpoint, net::escape_url(file.repository, "/"),
                         net::escape_url(file.revision), net::escape_url(file.file, "/")),
      .bearer_token = std::move(token)};
  const auto seconds = parse_digits(environment_variable("HF_HUB_DOWNLOAD_TIMEOUT"));
  if (seconds && *seconds > 0) {
    request.stall_timeout = std::chrono::seconds(std::min<int64_t>(*seconds, 3600));
  }
  return request;
}

std::string header(const net::DownloadReply& reply, const std::string& name) {
  const auto found = reply.headers.find(name);
  return found == reply.headers.end() ? "" : found->second;
}

// The hub states its limit as `RateLimit: "resolvers";r=0;t=55`, where t is the seconds until it
// ends. A proxy or the storage may send Retry-After.
std::chrono::seconds wait_asked_by(const net::DownloadReply& reply) {
  std::string limit = header(reply, "ratelimit");
  std::erase(limit, ' ');
  constexpr std::string_view kUsedUp = ";r=0;t=";
  std::optional<int64_t> seconds;
  if (const size_t at = limit.find(kUsedUp); reply.status == 429 && at != std::string::npos) {
    limit.erase(0, at + kUsedUp.size());
    seconds = parse_digits(limit.substr(0, limit.find_first_of(";,")));
    // It is rounded down.
    if (seconds) seconds = std::min(*seconds, kLongestPause.count()) + 1;
  }
  if (!seconds) seconds = parse_digits(header(reply, "retry-after"));
  return std::min(std::chrono::seconds(seconds.value_or(0)), kLongestPause);
}

// The server's own words are never repeated, since they could echo the token.
Error explain(const net::DownloadReply& reply, const HubFile& file, bool has_token) {
  const auto error = [&](Code code, std::string_view why) {
    return Error{code, fmt::format("the hub answered {}: {}", reply.status, why)};
  };
  const std::string cause = header(reply, "x-error-code");
  if (cause == "GatedRepo") {
    return error(Code::kUnauthenticated,
                 "the repository is gated; accept its terms on the hub, and set HF_TOKEN to a "
                 "token of that account");
  }
  if (header(reply, "x-error-message") == "Access to this resource is disabled.") {
    return error(Code::kUnauthenticated, "the repository has been disabled");
  }
  // The hub gives a 401 for a repository that does not exist, too.
  if (reply.status == 401 || reply.status == 403) {
    return error(Code::kUnauthenticated,
                 has_token ? "the token (HF_TOKEN, or that of `hf auth login`) is not valid or "
                             "gives no access, or there is no such repository"
                           : "the repository is private or does not exist; check its name, or set "
                             "HF_TOKEN");
  }
  if (reply.status == 404) {
    std::string missing = "the repository, revision or file";
    if (cause == "RepoNotFound") missing = "the repository " + quote(file.repository);
    if (cause == "RevisionNotFound") missing = "the revision " + quote(file.revision);
    if (cause == "EntryNotFound") missing = "the file " + quote(file.file);
    return error(Code::kNotFound, missing + " was not found");
  }
  if (reply.status == 408 || reply.status == 429 || reply.status >= 500) {
    Error passing = error(Code::kUnavailable,
                          reply.status == 429 ? "its rate limit is used up" : "it is busy or down");
    if (reply.status == 429 && !has_token) passing.message += ", and is higher with HF_TOKEN";
    passing.retry_after = wait_asked_by(reply);
    return passing;
  }
  return error(Code::kInvalid, "that is not a file; check HF_ENDPOINT");
}

// Before it redirects to a file's storage, the hub states the size and the hash. A plain ETag may
// be any hash that the storage likes, so it proves nothing.
Result<> verify(const net::DownloadReply& reply, const PartialFile& partial, const HubFile& file,
                const std::stop_token& stop) {
  const uint64_t size = partial.size().count;
  const auto stated_size = parse_digits(header(reply, "x-linked-size"));
  if (stated_size && std::cmp_not_equal(*stated_size, size)) {
    return fail(Code::kUnavailable, "{} bytes arrived, but the hub states {}", size, *stated_size);
  }
  // As from the sign-in page of a proxy, which would otherwise stay in the cache as the model.
  if (lower(header(reply, "content-type")).starts_with("text/html") &&
      !file.file.contains(".htm")) {
    return fail(Code::kInvalid, "a web page arrived in its place; check HF_ENDPOINT and any proxy");
  }
  std::string stated = lower(header(reply, "x-linked-etag"));
  if (stated.starts_with("w/")) stated.erase(0, 2);
  std::erase(stated, '"');
  if (stated.size() != 64 || stated.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return {};
  }
  const std::string actual = RATEIO_TRY(partial.digest("", stop));
  if (actual == stated) return {};
  // For a file kept in Git itself, the hash is that of its blob.
  if (RATEIO_TRY(partial.digest(fmt::format("blob {}{}", size, '\0'), stop)) == stated) return {};
  return fail(Code::kUnavailable, "its SHA-256 checksum is {}, but the hub states {}", actual,
              stated);
}

Result<> attempt(const HubFile& file, PartialFile& partial, const std::stop_token& stop) {
  net::Download request = RATEIO_TRY(request_for(file));
  RATEIO_TRY(partial.clear());
  Progress progress(to_string(file));
  request.on_body = [&](std::string_view piece, std::optional<Bytes> length) -> Result<> {
    // Not before, since many a file is asked for only in case it exists.
    if (partial.size() == Bytes{}) log::info("downloading {}", to_string(file));
    RATEIO_TRY(partial.append(piece));
    progress.update(partial.size(), length);
    return {};
  };
  const net::DownloadReply reply = RATEIO_TRY(net::download(request, stop));
  if (reply.status != 200) {
    return std::unexpected(explain(reply, file, !request.bearer_token.empty()));
  }
  return verify(reply, partial, file, stop);
}

Result<> download_with_retries(const HubFile& file, PartialFile& partial,
                               const std::stop_token& stop) {
  for (int made = 1;; ++made) {
    const Result<> result = attempt(file, partial, stop);
    if (result || result.error().code != Code::kUnavailable) return result;
    const Error& error = result.error();
    if (made == kAttempts) return fail(error.code, "{} (tried {} times)", error.message, made);
    const Duration wait = std::max<Duration>(kFirstPause * (1 << (made - 1)), error.retry_after);
    log::warning("{}: {}; trying again in {}", to_string(file), error.message,
                 rateio::to_string(wait));
    RATEIO_TRY(pause(wait, stop));
  }
}

Result<> fill(const HubFile& file, const fs::path& cache, const fs::path& target,
              const std::stop_token& stop) {
  const auto cached = [&] {
    std::error_code error;
    return fs::is_regular_file(target, error);
  };
  const std::string name = to_string(file);
  // No owner's name starts with a dot, so this folder is nobody's.
  const fs::path scratch = cache / ".partial" / fmt::format("{:02x}", fmt::join(sha256(name), ""));
  constexpr int kTriesInSilence = 20;
  for (int tries = 0; !cached(); ++tries) {
    std::optional<PartialFile> partial = RATEIO_TRY(PartialFile::try_claim(scratch));
    if (!partial) {
      if (tries == kTriesInSilence) log::info("waiting for another download of {}", name);
      RATEIO_TRY(pause(50ms, stop));
    } else if (!cached()) {
      RATEIO_TRY(download_with_retries(file, *partial, stop));
      RATEIO_TRY(partial->publish(target));
      log::info("downloaded {} to {}", rateio::to_string(partial->size()), target.string());
    }
  }
  return {};
}

}  // namespace

Result<fs::path> fetch(const HubFile& file, const fs::path& cache, const std::stop_token& stop) {
  // A HubFile made by hand must not lead out of the cache either.
  RATEIO_TRY(parse_hub_file(to_string(file)));
  fs::path target = place_of(file, cache);
  if (const Result<> filled = fill(file, cache, target, stop); !filled) {
    return fail(filled.error().code, "cannot download {}: {}", to_string(file),
                filled.error().message);
  }
  return target;
}

fs::path place_of(const HubFile& file, const fs::path& cache) {
  return cache / file.repository / net::escape_url(file.revision) / file.file;
}

Result<> peek(const HubFile& file,
              const std::function<bool(std::string_view start, Bytes size)>& is_enough) {
  net::Download request = RATEIO_TRY(request_for(file));
  std::string start;
  size_t shown = 0;
  bool has_enough = false;
  request.on_body = [&](std::string_view piece, std::optional<Bytes> length) -> Result<> {
    if (!length) return fail(Code::kInvalid, "the hub does not state its size");
    start += piece;
    // Each look starts from the beginning, so they grow ever rarer.
    if (start.size() < std::min(shown + shown / 2, length->count)) return {};
    shown = start.size();
    has_enough = is_enough(start, *length);
    if (has_enough) return fail(Code::kCancelled, "the rest is not wanted");
    return {};
  };
  const Result<net::DownloadReply> reply = net::download(request, {});
  if (has_enough) return {};
  Error error = reply.error_or(Error{Code::kInvalid, "it is empty or cut short"});
  if (reply && reply->status != 200) error = explain(*reply, file, !request.bearer_token.empty());
  return fail(error.code, "cannot download {}: {}", to_string(file), error.message);
}

}  // namespace rateio::config
