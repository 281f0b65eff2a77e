#pragma once

#include <pthread.h>

#include <functional>
#include <system_error>
#include <thread>

#include "base/log.h"
#include "engine/mailbox_thread.h"

namespace rateio::engine::sandbox {

// A thread inherits its creator's core and priority, and a worker those of the thread that starts
// it. Orders come from any thread, so this one, which comes from start-up, makes the supervisors'.
inline MailboxThread<std::function<void()>>& starter() {
  static MailboxThread<std::function<void()>> thread(
      [] { pthread_setname_np(pthread_self(), "starter"); },
      [](const std::function<void()>& body) {
        while (true) {
          try {
            std::thread(body).detach();
            return;
          } catch (const std::system_error& error) {
            log::error("cannot start a sandbox's thread, and will try again: {}", error.what());
            std::this_thread::sleep_for(std::chrono::seconds(1));
          }
        }
      });
  return thread;
}

}  // namespace rateio::engine::sandbox
