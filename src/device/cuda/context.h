// A card's primary context, which all of this process's users of CUDA share.
#pragma once

#include <optional>
#include <string>

namespace rateio::device {

// While it lives, the card is its thread's current one. The CUDA runtime otherwise takes a new
// thread's to be card 0, and makes a context of hundreds of MiB there. It does nothing with no
// card, or where the driver refuses, which the next use of the card then reports.
class OnCard {
 public:
  explicit OnCard(std::optional<int> cuda_index);
  OnCard(OnCard&&) = delete;
  ~OnCard();

  // Leaves the context held for good, for what was made in it and outlives this. The driver resets
  // one that nobody holds, and the runtime does not promise to hold one that it finds current.
  void keep_context() { keeps_context_ = true; }

  // Why CUDA refuses all further work of this process on the card, as it does once a kernel has
  // faulted. Only a new process can use it again. Waits for no work, and makes no context.
  static std::optional<std::string> fatal_error(int cuda_index);

 private:
  // The driver's handle, once the context is retained.
  std::optional<int> card_;
  bool is_current_ = false;
  bool keeps_context_ = false;
  // A CUresult.
  int status_ = 0;
};

}  // namespace rateio::device
