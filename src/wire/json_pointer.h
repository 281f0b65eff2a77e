// JSON pointers (RFC 6901), a part at a time.
#pragma once

#include "wire/json.h"

namespace rateio::wire {

// The pointer to a member or an item of what `pointer` leads to.
std::string pointer_to(std::string pointer, std::string_view name);

// The name in one part of a pointer that stands in a URI.
std::string unescape_pointer(std::string_view part);

// The member or the item of that name, or null.
const Json* child_of(const Json& parent, std::string_view name);

}  // namespace rateio::wire
