#include <fmt/ranges.h>
#include <openssl/rand.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "base/log.h"
#include "base/sha256.h"
#include "base/text.h"
#include "cli/command.h"
#include "config/key.h"
#include "config/text_file.h"

namespace rateio::cli {
namespace {

// The prefix lets scanners for secrets find a key, and tells it from its hash.
Result<std::string> make_key() {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz234567";
  // Five bits each, so more than the 256 of its hash.
  std::array<unsigned char, 52> random{};
  if (RAND_priv_bytes(random.data(), random.size()) != 1) {
    return fail(Code::kUnavailable, "the system gives no random numbers");
  }
  std::string key = "rateio_";
  for (const unsigned char byte : random) key += kLetters[byte % kLetters.size()];
  return key;
}

Result<std::string> read_key() {
  if (isatty(STDIN_FILENO) != 0) log::info("paste the key, and press Enter and Ctrl-D");
  std::string bytes(config::kLargestTextFile.count + 1, '\0');
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), stdin));
  if (std::ferror(stdin) != 0) {
    return fail(Code::kInvalid, "standard input cannot be read: {}", std::strerror(errno));
  }
  if (bytes.size() > config::kLargestTextFile.count) {
    return fail(Code::kInvalid, "standard input is larger than the limit of {}",
                to_string(config::kLargestTextFile));
  }
  const Result<std::string> text = config::decode_text(bytes);
  if (!text) return fail(Code::kInvalid, "standard input {}", text.error().message);
  return config::check_key(trim(*text), "standard input");
}

int run_key(const Given& given) {
  const bool is_new = !given.has("--stdin");
  const Result<std::string> key = is_new ? make_key() : read_key();
  if (!key) {
    log::error("{}", key.error().message);
    return key.error().code == Code::kInvalid ? kBadUsage : kFailed;
  }
  const std::string hash = fmt::format("sha256:{:02x}", fmt::join(sha256(*key), ""));
  // A key that was given is not shown again, and a new one needs no escaping.
  std::string text;
  if (given.one("--format") == "json") {
    text = fmt::format(R"({{{}"hash":"{}"}})", is_new ? R"("key":")" + *key + "\"," : "", hash);
  } else {
    text = is_new ? fmt::format("key   {}\nhash  {}", *key, hash) : hash;
  }
  if (std::puts(text.c_str()) >= 0 && std::fflush(stdout) == 0) return kDone;
  log::error("cannot write to standard output: {}", std::strerror(errno));
  return kFailed;
}

}  // namespace

Command key_command() {
  return {.name = "key",
          .summary = "Make a random key, and print it with its hash for the config",
          .options = {{.name = "--stdin", .help = "Hash the key on standard input instead"},
                      {.name = "--format",
                       .value = "FORMAT",
                       .help = "How to print it",
                       .choices = {"table", "json"}}},
          .footer =
              "Give the key to its user, and put the hash under a tenant's keys, admin_keys or\n"
              "metrics_keys. The key is kept nowhere, and cannot be shown again.",
          .run = run_key};
}

}  // namespace rateio::cli
