// A folder of optimised graphs, and of short notes about models, each under a key that is a digest.
// Any number of threads and processes may share it, and any may be killed at any moment. Nothing
// here fails a load: what cannot be read is absent, and what cannot be written is warned of once.
#pragma once

#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "config/config.h"

namespace rateio::engine {

class GraphCache {
 public:
  enum class Note { kDigest, kRecord, kVerdict };

  // A folder in which to write a graph. It is removed unless it is published.
  class Draft {
   public:
    Draft(Draft&& other) noexcept
        : folder_(std::exchange(other.folder_, {})), lock_(std::exchange(other.lock_, -1)) {}
    ~Draft();

    const std::filesystem::path& folder() const { return folder_; }

   private:
    friend class GraphCache;

    Draft(std::filesystem::path folder, int lock) : folder_(std::move(folder)), lock_(lock) {}

    std::filesystem::path folder_;
    // Tells others that its writer is alive.
    int lock_;
  };

  explicit GraphCache(config::GraphCache settings) : settings_(std::move(settings)) {}

  bool is_on() const { return settings_.size != Bytes{} && !settings_.folder.empty(); }

  // These change nothing, follow no link, and are safe on a folder that a stranger writes.
  // A note that is whole. Its text is for the caller to distrust.
  std::optional<std::string> read(Note kind, const std::string& key) const;
  bool has_graph(const std::string& key) const;
  // Why a graph of about this size could not be written, if it could not.
  std::optional<std::string> why_no_room(Bytes size) const;

  void write(Note kind, const std::string& key, std::string_view text) const;
  // Marks it as just used.
  void touch(Note kind, const std::string& key) const;

  // The graph's folder, once its files are known to be as they were written. Removes it otherwise.
  std::optional<std::filesystem::path> find_graph(const std::string& key,
                                                  const std::stop_token& stop) const;
  void remove_graph(const std::string& key) const;

  std::optional<Draft> draft(Bytes size) const;
  // Whether each of its files can still grow, which tells a failed write from other failures.
  bool takes_more(const Draft& draft) const;
  // Keeps the runtime's files of the draft, and nothing else. Mappings of them stay valid.
  void publish(Draft draft, const std::string& key, const std::stop_token& stop) const;

  // Removes what was used least recently, down to the size limit, and the drafts of the dead.
  void trim() const;

 private:
  std::filesystem::path path_of(std::string_view key, std::string_view kind) const;
  void warn_once(std::string_view reason) const;

  config::GraphCache settings_;
};

}  // namespace rateio::engine
