// Who changed what, and who failed to log in. Never give it a key or a payload.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"

namespace rateio::usage {

struct AuditEvent {
  // "admin key 1f0c93aa from 10.0.0.7", "SIGHUP" or "server".
  std::string actor;
  // "start", "stop", "reload", "rollout.step", "rollout.promote", ...
  std::string action;
  // What it was done to, if to one thing: a model's name.
  std::string object;
  bool succeeded = true;
  std::vector<std::string> details;
};

// Safe from any thread. No call but open() and the destructor waits for the disk.
class AuditLog {
 public:
  AuditLog();
  ~AuditLog();

  // `folder` is that of the server's records. With none, events go only to the server's log.
  Result<> open(const std::filesystem::path& folder);

  void record(const AuditEvent& event);

  // `door` is a constant: "tenant", "admin" or "metrics". Cheap enough for a flood.
  void note_failed_login(std::string_view door, std::string_view peer, bool had_key);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rateio::usage
