#include "config/triton_place.h"

#include <fmt/format.h>

#include <algorithm>

namespace rateio::config {

std::string Place::where(std::string_view field) const {
  const auto line_of = [&](const google::protobuf::FieldDescriptor* known) {
    if (!locations || !known) return -1;
    const auto found = known->is_repeated() ? locations->GetFieldLocation(known, 0)
                                            : locations->GetFieldLocation(known);
    return found.ok() ? found->name.start.line : -1;
  };
  int line = line_of(type->FindFieldByName(field));
  for (int i = 0; line < 0 && i < type->field_count(); ++i) line = line_of(type->field(i));
  return fmt::format("{}:{}: {}", file, std::max(line, 0) + 1, field);
}

std::unexpected<Error> Place::refuse(std::string_view field, std::string_view why) const {
  return fail(Code::kInvalid, "{}: {}", where(field), why);
}

Place Place::inside(std::string_view field, int index) const {
  const google::protobuf::FieldDescriptor* known = type->FindFieldByName(field);
  return {file, known->message_type(),
          locations ? locations->GetTreeForNested(known, index) : nullptr};
}

}  // namespace rateio::config
