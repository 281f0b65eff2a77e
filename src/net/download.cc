#include "net/download.h"

#include <curl/curl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <memory>

#include "base/check.h"
#include "base/text.h"
#include "base/version.h"

namespace rateio::net {
namespace {

constexpr long kMostRedirects = 10;
constexpr Bytes kLargestBody = mebibytes(uint64_t{1024} * 1024);

class Transfer {
 public:
  explicit Transfer(const Download& request) : request_(request) {
    RATEIO_CHECK(easy_ && multi_);
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_USERAGENT, fmt::format("rateio/{}", version()).c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    const bool secure = lower(request.url).starts_with("https:");
    set(CURLOPT_REDIR_PROTOCOLS_STR, secure ? "https" : "http,https");
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, kMostRedirects);
    set(CURLOPT_MAXFILESIZE_LARGE, static_cast<curl_off_t>(kLargestBody.count));
    if (!request.bearer_token.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
    }
    if (const char* bundle = certificate_bundle()) set(CURLOPT_CAINFO, bundle);
    set(CURLOPT_CONNECTTIMEOUT, static_cast<long>(request.stall_timeout.count()));
    set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(request.stall_timeout.count()));
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_NOSIGNAL, 1L);
    // Or cancelling would wait for a name lookup to end.
    set(CURLOPT_QUICK_EXIT, 1L);
    set(CURLOPT_BUFFERSIZE, 256L * 1024);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_ERRORBUFFER, detail_.data());
    set(CURLOPT_HEADERFUNCTION, &on_header);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &on_body);
    set(CURLOPT_WRITEDATA, this);
    curl_multi_add_handle(multi_.get(), easy_.get());
  }

  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() { curl_multi_remove_handle(multi_.get(), easy_.get()); }

  Result<DownloadReply> run(const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { curl_multi_wakeup(multi_.get()); });
    for (int running = 1; running > 0;) {
      if (stop.stop_requested()) return fail(Code::kCancelled, "the download was cancelled");
      CURLMcode code = curl_multi_perform(multi_.get(), &running);
      if (code == CURLM_OK && running > 0) {
        code = curl_multi_poll(multi_.get(), nullptr, 0, 1000, nullptr);
      }
      if (code != CURLM_OK) return fail(Code::kInternal, "{}", curl_multi_strerror(code));
    }
    if (refusal_) return std::unexpected(*refusal_);
    int left = 0;
    const CURLMsg* done = curl_multi_info_read(multi_.get(), &left);
    RATEIO_CHECK(done != nullptr);
    if (done->data.result != CURLE_OK && !body_unwanted_) return explain(done->data.result);
    reply_.status = status();
    return reply_;
  }

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(easy_.get(), option, value);
  }

  int status() const {
    long code = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }

  // libcurl bounds the size of the headers.
  static size_t on_header(const char* data, size_t /*one*/, size_t size, void* transfer) {
    const std::string_view line(data, size);
    auto& headers = static_cast<Transfer*>(transfer)->reply_.headers;
    if (line.starts_with("HTTP/")) {
      std::erase_if(headers,
                    [](const auto& header) { return header.first.starts_with("content-"); });
    } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      headers[lower(line.substr(0, colon))] = trim(line.substr(colon + 1));
    }
    return size;
  }

  static size_t on_body(const char* data, size_t /*one*/, size_t size, void* transfer) {
    auto& self = *static_cast<Transfer*>(transfer);
    self.body_unwanted_ = self.status() != 200;
    if (self.body_unwanted_) return CURL_WRITEFUNC_ERROR;
    curl_off_t stated = -1;
    curl_easy_getinfo(self.easy_.get(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &stated);
    std::optional<Bytes> length;
    if (stated >= 0) length = Bytes{static_cast<uint64_t>(stated)};
    const Result<> taken = self.request_.on_body({data, size}, length);
    if (taken) return size;
    self.refusal_ = taken.error();
    return CURL_WRITEFUNC_ERROR;
  }

  std::unexpected<Error> explain(CURLcode code) const {
    const std::string detail = printable(detail_[0] ? detail_.data() : curl_easy_strerror(code));
    switch (code) {
      case CURLE_PARTIAL_FILE:
        return fail(Code::kUnavailable, "the body was cut short ({})", detail);
      case CURLE_OPERATION_TIMEDOUT:
        return fail(Code::kUnavailable, "timed out: the server sent nothing for {} s",
                    request_.stall_timeout.count());
      case CURLE_COULDNT_RESOLVE_HOST:
      case CURLE_COULDNT_RESOLVE_PROXY:
      case CURLE_COULDNT_CONNECT:
      case CURLE_SSL_CONNECT_ERROR:
      case CURLE_GOT_NOTHING:
      case CURLE_SEND_ERROR:
      case CURLE_RECV_ERROR:
      case CURLE_HTTP2:
      case CURLE_HTTP2_STREAM:
        return fail(Code::kUnavailable, "{}", detail);
      case CURLE_PEER_FAILED_VERIFICATION:
      case CURLE_SSL_CACERT_BADFILE:
        return fail(Code::kInvalid, "{}; SSL_CERT_FILE names the certificates to trust", detail);
      case CURLE_FILESIZE_EXCEEDED:
        return fail(Code::kTooLarge, "the file is over the limit of {}", to_string(kLargestBody));
      default:
        return fail(Code::kInvalid, "{}", detail);
    }
  }

  const Download& request_;
  DownloadReply reply_;
  std::optional<Error> refusal_;
  bool body_unwanted_ = false;
  std::array<char, CURL_ERROR_SIZE> detail_{};
  std::unique_ptr<CURL, void (*)(CURL*)> easy_{curl_easy_init(), curl_easy_cleanup};
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{curl_multi_init(), curl_multi_cleanup};
};

}  // namespace

// libcurl's own default lies in the environment that built it, and lacks a company's roots.
const char* certificate_bundle() {
  for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE"}) {
    if (const char* path = std::getenv(variable); path && *path != '\0') return path;
  }
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (access(path, R_OK) == 0) return path;
  }
  return nullptr;
}

Result<DownloadReply> download(const Download& request, const std::stop_token& stop) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started != CURLE_OK) return fail(Code::kInternal, "{}", curl_easy_strerror(started));
  return Transfer(request).run(stop);
}

std::string escape_url(std::string_view text, std::string_view keep) {
  std::string escaped;
  for (const char c : text) {
    const bool plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
                       std::string_view("-._~").contains(c) || keep.contains(c);
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<uint8_t>(c));
  }
  return escaped;
}

}  // namespace rateio::net
