#include "usage/prometheus/client.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <array>
#include <memory>
#include <thread>

#include "base/check.h"
#include "base/text.h"
#include "base/version.h"
#include "net/download.h"

namespace rateio::usage::promql {
namespace {

// Prometheus refuses more than 11,000 points a series.
constexpr int64_t kMostSteps = 10'000;
constexpr Bytes kLargestAnswer = mebibytes(64);
constexpr long kConnectSeconds = 10;
// Past Prometheus's own limit of two minutes, whose answer says more.
constexpr long kQuerySeconds = 150;
constexpr int kAttempts = 3;
constexpr size_t kMostWarnings = 20;

size_t keep_piece(const char* data, size_t /*one*/, size_t size, void* kept) {
  auto& body = *static_cast<std::string*>(kept);
  if (body.size() + size > kLargestAnswer.count) return CURL_WRITEFUNC_ERROR;
  body.append(data, size);
  return size;
}

Result<Answer> call_once(const Access& access, const std::string& call) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers{nullptr, curl_slist_free_all};
  std::array<char, CURL_ERROR_SIZE> detail{};
  std::string body;
  const std::unique_ptr<CURL, void (*)(CURL*)> easy{curl_easy_init(), curl_easy_cleanup};
  RATEIO_CHECK(started == CURLE_OK && easy);
  const auto set = [&](CURLoption option, auto value) {
    curl_easy_setopt(easy.get(), option, value);
  };
  set(CURLOPT_URL, fmt::format("{}/api/v1/{}", to_string(access.url), call).c_str());
  set(CURLOPT_USERAGENT, fmt::format("rateio/{}", version()).c_str());
  for (const std::string& header : access.headers) {
    headers.reset(curl_slist_append(headers.release(), header.c_str()));
  }
  set(CURLOPT_HTTPHEADER, headers.get());
  if (!access.bearer_token.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, access.bearer_token.c_str());
  } else if (!access.user.empty()) {
    set(CURLOPT_USERNAME, access.user.c_str());
    set(CURLOPT_PASSWORD, access.password.c_str());
  }
  const char* bundle = access.ca_file.empty() ? net::certificate_bundle() : access.ca_file.c_str();
  if (bundle != nullptr) set(CURLOPT_CAINFO, bundle);
  set(CURLOPT_ACCEPT_ENCODING, "gzip");
  set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  set(CURLOPT_TIMEOUT, kQuerySeconds);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_ERRORBUFFER, detail.data());
  set(CURLOPT_WRITEFUNCTION, &keep_piece);
  set(CURLOPT_WRITEDATA, &body);

  const CURLcode code = curl_easy_perform(easy.get());
  const std::string why = printable(detail[0] != '\0' ? detail.data() : curl_easy_strerror(code));
  switch (code) {
    case CURLE_OK:
      break;
    case CURLE_WRITE_ERROR:
      return fail(Code::kTooLarge, "answered with over {}", to_string(kLargestAnswer));
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_RECV_ERROR:
      return fail(Code::kOverloaded, "broke off its answer: {}", why);
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return fail(Code::kUnavailable, "is not trusted: {}", why);
    default:
      return fail(Code::kUnavailable, "cannot be reached: {}", why);
  }
  long status = 0;
  curl_easy_getinfo(easy.get(), CURLINFO_RESPONSE_CODE, &status);
  return read_answer(static_cast<int>(status), body);
}

int64_t since_1970(Moment moment) { return moment.time_since_epoch().count(); }

}  // namespace

Result<std::vector<Series>> Client::ask(const std::string& call) {
  Result<Answer> answer = call_once(access_, call);
  for (int attempt = 1; attempt < kAttempts && !answer && answer.error().code == Code::kOverloaded;
       ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(250) * attempt * attempt);
    answer = call_once(access_, call);
  }
  if (!answer) {
    return fail(answer.error().code, "Prometheus at {} {}", to_string(access_.url),
                answer.error().message);
  }
  for (const std::string& warning : answer->warnings) {
    if (warnings_.size() < kMostWarnings) warnings_.insert(printable(warning));
  }
  return std::move(answer->series);
}

Result<std::vector<Series>> Client::range(std::string_view expression, Moment first, Moment last,
                                          std::chrono::seconds step) {
  const int64_t steps = (last - first) / step;
  if (steps < kMostSteps) {
    Result<std::vector<Series>> whole =
        ask(fmt::format("query_range?query={}&start={}&end={}&step={}", net::escape_url(expression),
                        since_1970(first), since_1970(last), step.count()));
    if (whole || whole.error().code != Code::kTooLarge || steps == 0) return whole;
  }
  const Moment middle = first + steps / 2 * step;
  std::vector<Series> all = RATEIO_TRY(range(expression, first, middle, step));
  append_later(all, RATEIO_TRY(range(expression, middle + step, last, step)));
  return all;
}

Result<std::vector<Series>> Client::samples(std::string_view selector, Moment from, Moment to) {
  constexpr std::chrono::seconds kShortest{30};
  const std::string query = fmt::format("{}[{}s]", selector, (to - from).count());
  Result<std::vector<Series>> whole =
      ask(fmt::format("query?query={}&time={}", net::escape_url(query), since_1970(to)));
  if (whole || whole.error().code != Code::kTooLarge || to - from <= kShortest) return whole;
  const Moment middle = from + (to - from) / 2;
  std::vector<Series> all = RATEIO_TRY(samples(selector, from, middle));
  append_later(all, RATEIO_TRY(samples(selector, middle, to)));
  return all;
}

}  // namespace rateio::usage::promql
