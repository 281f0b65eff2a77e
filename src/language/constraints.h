// Grammars that hold a model's output to what the client asked for. Each fails with kInvalid,
// naming the place in the schema, on what it cannot hold the output to, and stays within
// kLongestGrammar.
#pragma once

#include <span>

#include "language/ask.h"
#include "wire/json.h"

namespace rateio::language {

inline constexpr size_t kMostTools = 512;
// In one answer.
inline constexpr size_t kMostCalls = 16;

// Any JSON object.
Constraint constrain_to_object();

Result<Constraint> constrain_to_schema(const wire::Json& schema);

struct Tool {
  // 1 to 64 letters, digits, underscores and dashes.
  std::string name;
  // A JSON schema for an object. Null for a tool with no parameters.
  wire::Json parameters;
};

struct ToolChoice {
  // Otherwise the model may answer in text, or say something before its calls.
  bool is_required = false;
  bool allows_several = true;
  // If not null, an answer that is no call is held to this schema.
  const wire::Json* answer = nullptr;
};

// Calls in the form that tool_calls.h reads. A place in a tool's parameters is named TOOL#/....
Result<Constraint> constrain_to_tools(std::span<const Tool> tools, const ToolChoice& choice);

}  // namespace rateio::language
