// The rules for JSON's strings and numbers. Each error gives only the keyword and the reason.
#pragma once

#include "language/schema/grammar.h"
#include "language/schema/schema.h"

namespace rateio::language::schema {

// With its quotes.
Result<Symbol> write_string(const Strings& strings, const Schema& schema, Grammar& grammar,
                            Budget& budget);

Result<Symbol> write_number(const Numbers& numbers, Grammar& grammar, Budget& budget);

}  // namespace rateio::language::schema
