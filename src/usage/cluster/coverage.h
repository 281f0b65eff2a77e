#pragma once

#include "usage/calendar.h"

namespace rateio::usage {

// When Prometheus saw a leading scheduler, and what that means for the bill. It does no I/O.
class Coverage {
 public:
  // How many led at the end of that quarter, or at least 1 if one counted within it.
  void note(Moment quarter, double leaders);

  std::vector<std::string> warnings(Period period, const Calendar& calendar) const;

 private:
  std::map<Moment, double> leaders_;
};

}  // namespace rateio::usage
