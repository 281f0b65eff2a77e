// Answers what a grammar cannot: whether a given value matches a schema, and how to write values
// that match one schema and not another.
#pragma once

#include "language/schema/schema.h"

namespace rateio::language::schema {

class Judge {
 public:
  Judge(Schema& schema, Budget& budget) : schema_(schema), budget_(budget) {}

  // `in_doubt` is the answer where an inexact pattern cannot tell.
  Result<bool> admits(NodeId node, const wire::Json& value, bool in_doubt, int depth = 0);
  Result<bool> admits(const Form& form, const wire::Json& value, bool in_doubt, int depth = 0);
  // For a value that is known to be among the form's literals, if it has any.
  Result<bool> admits_listed(const Form& form, const wire::Json& value, bool in_doubt, int depth);

  // Narrows a form with no literals until nothing of `type` that is written for it matches a
  // rival. Nothing where no value is left. Fails where it finds no way.
  Result<std::optional<Form>> part_from_rivals(Form form, Type type);

 private:
  bool admits_string(const Strings& strings, std::string_view text, bool in_doubt);
  Result<bool> admits_array(const Arrays& arrays, const wire::Json::Array& items, bool in_doubt,
                            int depth);
  Result<bool> admits_object(const Objects& objects, const wire::Json::Object& members,
                             bool in_doubt, int depth);

  // Whether it is sure that nothing written for the first matches the second.
  Result<bool> avoids(NodeId written, NodeId rival, int depth);
  Result<bool> avoids(const Form& written, Type type, const Form& rival, int depth);
  Result<bool> avoids(const Arrays& written, const Arrays& rival, int depth);
  Result<bool> avoids(const Objects& written, const Objects& rival, int depth);
  // Whether it found a way to make avoids() hold.
  Result<bool> steer(Form& form, Type type, const Form& rival);

  Schema& schema_;
  Budget& budget_;
  std::map<std::pair<NodeId, NodeId>, bool> avoided_;
};

}  // namespace rateio::language::schema
