#include "load/outcome.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "load/answer_reader.h"

namespace rateio::load {
namespace {

using Kind = net::ClientReply::Kind;

constexpr size_t kLongestDescription = 400;

// By their numbers.
constexpr auto kGrpcCodes = std::to_array<std::string_view>(
    {"OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND",
     "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED",
     "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED"});

std::string_view grpc_code(int status) {
  return status >= 0 && status < std::ssize(kGrpcCodes) ? kGrpcCodes[status] : "UNKNOWN";
}

bool is_credential(std::string_view header) {
  return std::ranges::any_of(std::array{"auth", "key", "token", "secret", "cookie"},
                             [&](const char* word) { return header.contains(word); });
}

void blank_out(std::string& text, std::string_view secret) {
  constexpr std::string_view kBlank = "***";
  for (size_t at = text.find(secret); at != std::string::npos;
       at = text.find(secret, at + kBlank.size())) {
    text.replace(at, secret.size(), kBlank);
  }
}

}  // namespace

Outcome outcome_of(const net::ClientReply& reply) {
  if (reply.succeeded()) return kOnTime;
  if (reply.kind == Kind::kHttp) {
    if (reply.status == 503) return kShed;
    if (reply.status == 429) return kOverQuota;
    if (reply.status == 504) return kTimeout;
  } else if (reply.kind == Kind::kGrpc) {
    const std::string_view code = grpc_code(reply.status);
    if (code == "UNAVAILABLE") return kShed;
    // This one code stands for HTTP's 413, 429 and 503.
    if (code == "RESOURCE_EXHAUSTED") {
      const std::string message = lower(reply.text);
      if (message.contains("quota")) return kOverQuota;
      return message.contains("larger than") || message.contains("too large") ? kError : kShed;
    }
    if (code == "DEADLINE_EXCEEDED") return kTimeout;
  }
  return kError;
}

std::string describe(const net::ClientReply& reply, const net::ClientHeaders& sent) {
  std::string text = reply.kind == Kind::kHttp ? error_message(reply.text) : reply.text;
  for (const auto& [name, value] : sent) {
    if (is_credential(name)) blank_out(text, std::string_view(value).substr(value.find(' ') + 1));
  }
  if (text.size() > kLongestDescription) text = text.substr(0, kLongestDescription) + "...";
  if (reply.kind == Kind::kBroken) return printable(text);
  const std::string status = reply.kind == Kind::kHttp ? std::to_string(reply.status)
                                                       : std::string(grpc_code(reply.status));
  return text.empty() ? status : fmt::format("{}: {}", status, printable(text));
}

}  // namespace rateio::load
