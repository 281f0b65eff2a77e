// One model file's session on one device, by whichever way is quickest: from host memory, from its
// cached graph, or from the file, which fills the cache.
#pragma once

#include <memory>
#include <mutex>
#include <stop_token>

#include "backend/onnx/session.h"
#include "engine/cache/record.h"
#include "engine/messages.h"

namespace rateio::engine {

// Weights that were taken off a card.
struct Parked {
  backend::onnx::Image image;
  bool optimised = false;
  std::string key;
  // Of the files that they came from. They are of no use once those have changed.
  std::string identity;
  Record record;
};

// Shared by every lane, and by every model with this file. Any thread.
class Weights {
 public:
  // Blocks, and reads only `files` and the cache. Fails with kUnavailable for lack of memory.
  static Result<std::shared_ptr<Weights>> load(const ModelFiles& files,
                                               const device::Device& device,
                                               const backend::onnx::Target& target,
                                               const GraphCache& cache, const Parked* parked,
                                               const std::stop_token& stop);

  backend::onnx::Session& session() const { return *session_; }
  const ModelFiles& files() const { return files_; }
  // Differs for other content, or another kind of device.
  const std::string& key() const { return key_; }
  LoadedFrom origin() const { return origin_; }
  bool has_own_stream() const { return has_own_stream_; }

  pool::Footprint footprint() const;

  // Keeps the largest sample of each order of size. Never waits.
  void note_working(pool::Footprint::Working sample);
  // Writes what has been measured to the cache, if that has changed.
  void remember(const GraphCache& cache);

  // Null where the files cannot be read as they were loaded.
  std::shared_ptr<const Parked> park(const GraphCache& cache) const;

 private:
  class Loading;

  std::unique_ptr<backend::onnx::Session> session_;
  ModelFiles files_;
  std::string identity_;
  std::string key_;
  LoadedFrom origin_ = LoadedFrom::kFile;
  bool has_own_stream_ = false;
  // Where there is no cached graph, the next load is from the file again.
  Bytes least_load_peak_;

  mutable std::mutex mutex_;
  Record record_;
  bool changed_ = false;
};

}  // namespace rateio::engine
