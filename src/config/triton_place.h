// Where one message stands in a config.pbtxt, so that its fields can be refused by their line.
#pragma once

#include <google/protobuf/text_format.h>

#include <string>
#include <string_view>

#include "base/error.h"

namespace rateio::config {

struct Place {
  std::string_view file;
  const google::protobuf::Descriptor* type;
  // Null for a message that the file leaves out.
  const google::protobuf::TextFormat::ParseInfoTree* locations;

  // "FILE:LINE: FIELD". A field that is missing is placed at one that is there.
  std::string where(std::string_view field) const;

  // kInvalid, as "FILE:LINE: FIELD: WHY".
  std::unexpected<Error> refuse(std::string_view field, std::string_view why) const;

  // The message in `field`, or the one at `index` of a repeated field.
  Place inside(std::string_view field, int index = -1) const;
};

}  // namespace rateio::config
