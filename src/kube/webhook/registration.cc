#include "kube/webhook/registration.h"

#include <absl/strings/escaping.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "kube/webhook/pod_edit.h"

namespace rateio::kube {
namespace {

constexpr std::string_view kDefaultsAnnotation = "rateio.dev/pod-defaults";
constexpr auto kConfigurationKinds = std::to_array<std::string_view>({"mutating", "validating"});

// Between two passes: at least, so that it cannot race a tool that undoes its work; while
// something is under way or has failed; and at most.
constexpr Duration kLeastPause = std::chrono::milliseconds(100);
constexpr Duration kBusyPause = std::chrono::seconds(1);
constexpr Duration kIdlePause = std::chrono::minutes(1);

Duration since_1970() { return std::chrono::system_clock::now().time_since_epoch(); }

std::string configurations_path(std::string_view kind) {
  return fmt::format("/apis/admissionregistration.k8s.io/v1/{}webhookconfigurations", kind);
}

std::string secrets_path(const WebhookOptions& options) {
  return fmt::format("/api/v1/namespaces/{}/secrets", options.space);
}

// Of "https://host:8443/pods" or "https://[::1]/pods".
std::string host_in(std::string_view url) {
  url.remove_prefix(std::min(url.size(), std::string_view("https://").size()));
  return std::string(url.starts_with('[') ? url.substr(1, url.find(']') - 1)
                                          : url.substr(0, url.find_first_of(":/")));
}

bool has_bundle(Field configuration, const std::string& bundle) {
  const std::string encoded = absl::Base64Escape(bundle);
  return std::ranges::all_of(configuration["webhooks"].items(), [&](Field webhook) {
    return webhook["clientConfig"]["caBundle"].text() == encoded;
  });
}

PodDefaults read_defaults(Field configuration) {
  const Json given =
      wire::parse_json(annotation_in(configuration, kDefaultsAnnotation)).value_or(Json());
  PodDefaults defaults{Field(given)["runtimeClassName"].string()};
  for (const Field item : Field(given)["tolerations"].items()) {
    defaults.tolerations.push_back(*item.json());
  }
  return defaults;
}

// A merge patch of one member, which holds only if the object is still as it was read.
Call patch_if_unchanged(std::string path, Field read, std::string_view name, Json value) {
  const Json metadata = object({{"resourceVersion", read["metadata"]["resourceVersion"].text()}});
  return {Verb::kMergePatch, std::move(path),
          object({{"metadata", metadata}, {name, std::move(value)}})};
}

// kCancelled stands for a race that another replica has won.
std::unexpected<Error> failure_of(const Reply& reply, std::string_view verb,
                                  std::string_view path) {
  return fail(reply.status == 409 ? Code::kCancelled : Code::kUnavailable, "cannot {} {}: {}{}",
              verb, path, reply.message, reply.status == 404 ? "; `helm upgrade` creates it" : "");
}

}  // namespace

Registration::Registration(Client& client, const WebhookOptions& options, net::TlsIdentity stopgap)
    : client_(client),
      options_(options),
      identity_(std::make_shared<net::TlsIdentity>(std::move(stopgap))) {
  threads_.push_back(watch(secrets_path(options), options.secret));
  for (const std::string_view kind : kConfigurationKinds) {
    threads_.push_back(watch(configurations_path(kind), options.configuration));
  }
  threads_.emplace_back([this](const std::stop_token& stop) { run(stop); });
}

bool Registration::is_trusted() const {
  const std::scoped_lock lock(mutex_);
  return !is_stopgap_ &&
         floor<std::chrono::seconds>(since_1970()).count() < identity_->valid_until();
}

std::shared_ptr<const PodDefaults> Registration::defaults() const {
  const std::scoped_lock lock(mutex_);
  return defaults_;
}

std::shared_ptr<const net::TlsIdentity> Registration::identity() {
  const std::scoped_lock lock(mutex_);
  return identity_;
}

void Registration::note_failed_handshake(std::string_view peer, const Failure& failure) {
  {
    const std::scoped_lock lock(mutex_);
    if (now() < quiet_until_) return;
    quiet_until_ = now() + kIdlePause;
  }
  log::warning("the webhook's TLS handshake with {} failed: {}", peer, failure.reason);
}

// A watch only says when to look. What it saw may be stale, and is never acted on.
std::jthread Registration::watch(const std::string& collection, const std::string& name) {
  const auto wake = [this](const auto&...) {
    const std::scoped_lock lock(mutex_);
    has_changed_ = true;
    changed_.notify_all();
  };
  return client_.watch({collection, "", "metadata.name=" + name}, {[] {}, wake, wake, wake});
}

void Registration::run(const std::stop_token& stop) {
  std::string problem;
  while (!stop.stop_requested()) {
    const Result<bool> is_settled = reconcile(stop);
    if (is_settled) {
      problem.clear();
    } else if (const Error& error = is_settled.error(); error.code != Code::kCancelled &&
                                                        error.message != problem &&
                                                        !stop.stop_requested()) {
      problem = error.message;
      log::warning("the webhook {}", problem);
    }
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop, kLeastPause, [] { return false; });
    changed_.wait_for(lock, stop, is_settled.value_or(false) ? kIdlePause : kBusyPause,
                      [&] { return has_changed_; });
    has_changed_ = false;
  }
}

Result<bool> Registration::reconcile(const std::stop_token& stop) {
  // Before the Secret, which is then no older than whatever their caBundle was made from.
  const std::vector<Configuration> configurations = RATEIO_TRY(read_configurations(stop));
  auto defaults = std::make_shared<const PodDefaults>(read_defaults(configurations.front().json));
  {
    const std::scoped_lock lock(mutex_);
    defaults_ = std::move(defaults);
  }
  const Keyring ring = RATEIO_TRY(advance_keyring(configurations, stop));
  const std::string bundle = ring.bundle();
  for (const Configuration& configuration : configurations) {
    if (has_bundle(configuration.json, bundle)) continue;
    published_.clear();
    RATEIO_TRY(publish(configuration, bundle, stop));
  }
  if (std::exchange(published_, bundle) != bundle) published_at_ = now();
  if (ring.current) RATEIO_TRY(serve(*ring.current));
  return !ring.next;
}

Result<std::vector<Registration::Configuration>> Registration::read_configurations(
    const std::stop_token& stop) {
  std::vector<Configuration> found;
  for (const std::string_view kind : kConfigurationKinds) {
    const std::string path = configurations_path(kind) + "/" + options_.configuration;
    Reply reply = client_.call({.path = path}, stop);
    // The second is optional.
    if (reply.status == 404 && !found.empty()) continue;
    if (!reply.succeeded()) return failure_of(reply, "read", path);
    found.emplace_back(path, std::move(reply.body));
  }
  return found;
}

Result<Keyring> Registration::advance_keyring(std::span<const Configuration> configurations,
                                              const std::stop_token& stop) {
  const std::string path = secrets_path(options_) + "/" + options_.secret;
  const Reply secret = client_.call({.path = path}, stop);
  if (!secret.succeeded()) return failure_of(secret, "read", path);
  const Keyring stored = Keyring::read(secret.body);
  const std::string bundle = stored.bundle();
  bool is_published = bundle == published_;
  std::vector<std::string> hosts{fmt::format("{}.{}.svc", options_.service, options_.space)};
  for (const Configuration& configuration : configurations) {
    is_published = is_published && has_bundle(configuration.json, bundle);
    for (const Field webhook : Field(configuration.json)["webhooks"].items()) {
      const std::string host = host_in(webhook["clientConfig"]["url"].text());
      if (!host.empty() && !std::ranges::contains(hosts, host)) hosts.push_back(host);
    }
  }
  const auto trusted_for = is_published ? std::optional(now() - published_at_) : std::nullopt;
  Keyring ring = RATEIO_TRY(rotate(stored, hosts, since_1970(), trusted_for));
  if (ring == stored) return ring;
  const Reply reply =
      client_.call(patch_if_unchanged(path, secret.body, "data", ring.data()), stop);
  if (!reply.succeeded()) return failure_of(reply, "write", path);
  return ring;
}

Result<> Registration::publish(const Configuration& configuration, const std::string& bundle,
                               const std::stop_token& stop) {
  Json webhooks = array();
  for (const Field each : Field(configuration.json)["webhooks"].items()) {
    Json webhook = *each.json();
    member(member(webhook, "clientConfig"), "caBundle") = {absl::Base64Escape(bundle)};
    append(webhooks, std::move(webhook));
  }
  const Reply reply = client_.call(
      patch_if_unchanged(configuration.path, configuration.json, "webhooks", webhooks), stop);
  if (!reply.succeeded()) return failure_of(reply, "write the caBundle of", configuration.path);
  return {};
}

Result<> Registration::serve(const KeyPair& credential) {
  if (credential.certificate == served_) return {};
  auto identity = std::make_shared<const net::TlsIdentity>(RATEIO_TRY(credential.identity()));
  const std::string description = identity->description();
  served_ = credential.certificate;
  {
    const std::scoped_lock lock(mutex_);
    identity_ = std::move(identity);
    is_stopgap_ = false;
  }
  log::info("the webhook serves the certificate {}", description);
  return {};
}

}  // namespace rateio::kube
