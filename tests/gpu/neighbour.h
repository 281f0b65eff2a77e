#pragma once

#include <sys/types.h>

#include <span>
#include <string_view>

#include "base/units.h"
#include "card.h"

namespace rateio::gpu {

// Another process on the card. It is under way once this is made, and ends with it or with us.
class Neighbour {
 public:
  // The first argument of this program when it is to be one.
  static constexpr std::string_view kFlag = "--neighbour";

  // It holds `memory`, and does `work` over and over.
  Neighbour(Bytes memory, const Work& work);
  Neighbour(Neighbour&&) = delete;
  ~Neighbour();

  bool is_alive() const;

  // What that process does, given the arguments after the flag.
  static void act(std::span<char*> arguments);

 private:
  void stop() const;

  pid_t process_ = 0;
  int socket_ = -1;
};

}  // namespace rateio::gpu
