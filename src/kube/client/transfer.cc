#include "kube/client/transfer.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/check.h"
#include "base/clock.h"
#include "base/text.h"
#include "net/download.h"

namespace rateio::kube {
namespace {

constexpr size_t kLongestApiMessage = 2000;

long whole_milliseconds(Duration duration) {
  return std::chrono::ceil<std::chrono::milliseconds>(duration).count();
}

CURLM* start_curl() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  return started == CURLE_OK ? curl_multi_init() : nullptr;
}

bool is_own_machine(std::string_view host) {
  return host == "localhost" || host == "::1" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
}

// Of `299 - "text"`.
std::string warning_text(std::string_view header) {
  const size_t open = header.find('"');
  const size_t close = header.rfind('"');
  if (open < close) header = header.substr(open + 1, close - open - 1);
  return printable(absl::StrReplaceAll(header.substr(0, kLongestApiMessage),
                                       {{R"(\")", "\""}, {R"(\\)", "\\"}}));
}

}  // namespace

Connections::Connections() : multi_(start_curl(), curl_multi_cleanup) { RATEIO_CHECK(multi_); }

std::vector<void*> Connections::advance() {
  int count = 0;
  curl_multi_perform(multi_.get(), &count);
  std::vector<void*> ended;
  while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &count)) {
    ApiTransfer* transfer = nullptr;
    curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
    transfer->result_ = message->data.result;
    ended.push_back(transfer->tag_);
  }
  return ended;
}

void Connections::wait(Time until) {
  const Time time = now();
  const Duration left = std::clamp(until, time, time + std::chrono::minutes(1)) - time;
  curl_multi_poll(multi_.get(), nullptr, 0, static_cast<int>(whole_milliseconds(left)), nullptr);
}

void Connections::wake() { curl_multi_wakeup(multi_.get()); }

ApiTransfer::ApiTransfer(Endpoint& endpoint, Connections& connections, const ApiRequest& request,
                         Credentials::Shared credential, void* tag)
    : endpoint_(endpoint),
      connections_(connections),
      request_(request),
      credential_(std::move(credential)),
      tag_(tag) {
  RATEIO_CHECK(easy_);
  set_route();
  set_tls();
  set_method();
  add_header("Accept: application/json");
  if (!credential_->token.empty()) add_header("Authorization: Bearer " + credential_->token);
  for (const std::string& line : endpoint.access().headers) add_header(line);
  set(CURLOPT_HTTPHEADER, headers_.get());
  set(CURLOPT_USERAGENT, endpoint.user_agent().c_str());
  if (request.is_large && endpoint.access().compresses) set(CURLOPT_ACCEPT_ENCODING, "gzip");
  set(CURLOPT_TIMEOUT_MS, std::max(whole_milliseconds(request.timeout), 1L));
  set(CURLOPT_CONNECTTIMEOUT, 10L);
  // A machine that has vanished is noticed within half a minute.
  set(CURLOPT_TCP_KEEPALIVE, 1L);
  set(CURLOPT_TCP_KEEPIDLE, 15L);
  set(CURLOPT_TCP_KEEPINTVL, 5L);
  set(CURLOPT_TCP_KEEPCNT, 3L);
  set(CURLOPT_PIPEWAIT, 1L);
  set(CURLOPT_NOSIGNAL, 1L);
  // Or stopping would wait for a name lookup to end.
  set(CURLOPT_QUICK_EXIT, 1L);
  set(CURLOPT_ERRORBUFFER, detail_.data());
  set(CURLOPT_PRIVATE, this);
  set(CURLOPT_PREREQDATA, this);
  set(
      CURLOPT_PREREQFUNCTION, +[](void* self, char*, char*, int, int) {
        return static_cast<ApiTransfer*>(self)->may_send() ? CURL_PREREQFUNC_OK
                                                           : CURL_PREREQFUNC_ABORT;
      });
  set(CURLOPT_WRITEDATA, this);
  set(
      CURLOPT_WRITEFUNCTION, +[](const char* data, size_t, size_t size, void* self) -> size_t {
        return static_cast<ApiTransfer*>(self)->take({data, size}) ? size : CURL_WRITEFUNC_ERROR;
      });
  curl_multi_add_handle(connections.multi_.get(), easy_.get());
}

ApiTransfer::~ApiTransfer() { curl_multi_remove_handle(connections_.multi_.get(), easy_.get()); }

void ApiTransfer::add_header(const std::string& line) {
  headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
}

void ApiTransfer::set_route() {
  const Access& access = endpoint_.access();
  net::Url url = access.server;
  // libcurl checks the certificate against the URL's host, so the URL gets that name.
  if (url.tls && !access.tls_server_name.empty()) {
    route_.reset(curl_slist_append(nullptr, ("::" + to_string(url.address)).c_str()));
    set(CURLOPT_CONNECT_TO, route_.get());
    add_header("Host: " + to_string(url.address));
    url.address.host = access.tls_server_name;
  }
  set(CURLOPT_URL, (to_string(url) + request_.path).c_str());
  set(CURLOPT_PATH_AS_IS, 1L);
  if (!access.proxy.empty() || is_own_machine(access.server.address.host)) {
    set(CURLOPT_PROXY, access.proxy.c_str());
    set(CURLOPT_NOPROXY, "");
  }
}

void ApiTransfer::set_pem(CURLoption option, const std::string& text) {
  if (text.empty()) return;
  curl_blob blob{const_cast<char*>(text.data()), text.size(), CURL_BLOB_NOCOPY};
  set(option, &blob);
}

void ApiTransfer::set_tls() {
  const Access& access = endpoint_.access();
  static const char* const bundle = net::certificate_bundle();
  if (bundle != nullptr) set(CURLOPT_PROXY_CAINFO, bundle);
  if (bundle != nullptr || !access.authorities.empty()) {
    set(CURLOPT_CAINFO, access.authorities.empty() ? bundle : nullptr);
    set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  }
  set_pem(CURLOPT_CAINFO_BLOB, access.authorities);
  set_pem(CURLOPT_SSLCERT_BLOB, credential_->certificate);
  set_pem(CURLOPT_SSLKEY_BLOB, credential_->key);
  set(CURLOPT_SSL_VERIFYPEER, access.verifies ? 1L : 0L);
  set(CURLOPT_SSL_VERIFYHOST, access.verifies ? 2L : 0L);
}

void ApiTransfer::set_method() {
  // In the order of Verb.
  constexpr auto kMethods = std::to_array<std::pair<const char*, const char*>>({
      {"GET", "json"},
      {"POST", "json"},
      {"PUT", "json"},
      {"DELETE", "json"},
      {"PATCH", "merge-patch+json"},
      {"PATCH", "strategic-merge-patch+json"},
      {"PATCH", "json-patch+json"},
  });
  if (request_.verb == Verb::kGet) return;
  const auto& [method, type] = kMethods.at(std::to_underlying(request_.verb));
  set(CURLOPT_CUSTOMREQUEST, method);
  set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request_.body.size()));
  set(CURLOPT_POSTFIELDS, request_.body.data());
  add_header(fmt::format("Content-Type: application/{}", type));
  add_header("Expect:");
}

// When a connection that it has reused breaks, libcurl sends the request again by itself. The
// answer to a second write would hide that the first had taken effect.
bool ApiTransfer::may_send() {
  return !std::exchange(was_sent_, true) || request_.verb == Verb::kGet;
}

bool ApiTransfer::take(std::string_view piece) {
  if (request_.on_line && status() == 200) {
    for (size_t end = piece.find('\n'); end != std::string_view::npos; end = piece.find('\n')) {
      body_ += piece.substr(0, end);
      piece.remove_prefix(end + 1);
      has_hung_up_ = !trim(body_).empty() && !request_.on_line(body_);
      body_.clear();
      if (has_hung_up_) return false;
    }
  }
  body_ += piece;
  return body_.size() <= kLargestReply.count;
}

int ApiTransfer::status() const {
  long code = 0;
  curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &code);
  return static_cast<int>(code);
}

void ApiTransfer::read_headers(TryOutcome& outcome) {
  curl_off_t seconds = 0;
  curl_easy_getinfo(easy_.get(), CURLINFO_RETRY_AFTER, &seconds);
  if (seconds > 0) outcome.retry_after = std::chrono::seconds(std::min<curl_off_t>(seconds, 3600));
  curl_header* header = nullptr;
  for (size_t index = 0;
       curl_easy_header(easy_.get(), "Warning", index, CURLH_HEADER, -1, &header) == CURLHE_OK;
       ++index) {
    endpoint_.note_warning(warning_text(header->value));
  }
}

TryOutcome ApiTransfer::explain_fault() const {
  using enum TryOutcome::Fault;
  TryOutcome outcome{.fault = was_sent_ ? kCut : kUnsent};
  std::string detail = printable(detail_[0] ? detail_.data() : curl_easy_strerror(result_));
  switch (result_) {
    case CURLE_OPERATION_TIMEDOUT:
      if (was_sent_) outcome.fault = kTimeout;
      break;
    case CURLE_ABORTED_BY_CALLBACK:
      detail = "the connection broke";
      break;
    case CURLE_WRITE_ERROR:
      outcome.fault = kTooLarge;
      detail = fmt::format("its reply is over the limit of {}", to_string(kLargestReply));
      break;
    case CURLE_COULDNT_RESOLVE_PROXY:
      // The detail may quote the proxy's URL, which may hold a password.
      detail = "its proxy was not found";
      break;
    case CURLE_PEER_FAILED_VERIFICATION:
      detail += "; check certificate-authority and tls-server-name";
      [[fallthrough]];
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_SSL_CERTPROBLEM:
    case CURLE_BAD_FUNCTION_ARGUMENT:
    case CURLE_URL_MALFORMAT:
      outcome.fault = kLasting;
      break;
    default:
      break;
  }
  outcome.reply.message =
      fmt::format("{} the API server at {}: {}", was_sent_ ? "no answer from" : "cannot reach",
                  to_string(endpoint_.access().server), detail);
  return outcome;
}

TryOutcome ApiTransfer::read_reply() const {
  TryOutcome outcome{.reply = {.status = status()}};
  Reply& reply = outcome.reply;
  if (reply.succeeded() && (request_.on_line || body_.empty())) return outcome;
  Result<Json> json = wire::parse_json(body_);
  if (json) reply.body = std::move(*json);
  if (reply.succeeded()) {
    if (json) return outcome;
    const bool is_too_large = json.error().code == Code::kTooLarge;
    return {{.message = fmt::format("cannot read the reply of {}: {}",
                                    to_string(endpoint_.access().server), json.error().message)},
            is_too_large ? TryOutcome::Fault::kTooLarge : TryOutcome::Fault::kLasting};
  }
  const std::string_view words = Field(reply.body)["message"].text();
  // Whatever stands in the way may echo the request.
  std::string text(words.empty() ? trim(body_) : words);
  if (!credential_->token.empty()) absl::StrReplaceAll({{credential_->token, "..."}}, &text);
  reply.message = words.empty()
                      ? fmt::format("{} answered with status {}: {}",
                                    to_string(endpoint_.access().server), reply.status, quote(text))
                      : printable(text.substr(0, kLongestApiMessage));
  if (reply.status == 401) {
    reply.message = "the API server does not accept the credentials: " + reply.message;
  }
  return outcome;
}

TryOutcome ApiTransfer::finish(const std::stop_token& stop) {
  TryOutcome outcome = result_ == CURLE_OK || has_hung_up_ ? read_reply() : explain_fault();
  read_headers(outcome);
  if (outcome.fault == TryOutcome::Fault::kTimeout) {
    // HTTP/2 would go on using a connection whose other end is dead.
    curl_multi_setopt(connections_.multi_.get(), CURLMOPT_NETWORK_CHANGED, CURLMNWC_CLEAR_CONNS);
  }
  outcome.has_new_credential =
      outcome.reply.status == 401 && endpoint_.credentials().replace(credential_, now(), stop);
  return outcome;
}

TryOutcome unsent(const Error& error) {
  return {{.message = error.message}, TryOutcome::Fault::kLasting};
}

}  // namespace rateio::kube
