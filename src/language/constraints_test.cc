#include "language/constraints.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <set>

#include "language/schema/automaton.h"
#include "language/tool_calls.h"

namespace rateio::language::constraints_test {
namespace {

using Texts = std::vector<std::string>;

// Runs the part of GBNF that we write, with a stack for each way on, as libllama does.
class Matcher {
 public:
  explicit Matcher(const std::string& grammar) : text_(schema::decode(grammar)) {
    while (at_ < text_.size()) {
      const size_t sign = text_.find(U" ::=", at_);
      std::vector<Parts>& rule = rules_[text_.substr(at_, sign - at_)];
      rule.emplace_back();
      for (at_ = sign + 4; text_[at_] != '\n';) read_part(rule);
      ++at_;
    }
  }

  bool accepts(const std::string& text) {
    const Part root{U"root", {}};
    std::set<Stack> stacks;
    expand({&root}, stacks);
    for (const char32_t character : schema::decode(text)) {
      std::set<Stack> next;
      for (Stack stack : stacks) {
        if (stack.empty() || !schema::has(stack.back()->characters, character)) continue;
        stack.pop_back();
        expand(std::move(stack), next);
      }
      stacks = std::move(next);
      most_stacks = std::max(most_stacks, stacks.size());
    }
    return stacks.contains({});
  }

  size_t most_stacks = 0;

 private:
  struct Part {
    std::u32string rule;
    schema::CharSet characters;
  };
  using Parts = std::vector<Part>;
  using Stack = std::vector<const Part*>;

  char32_t read_character() {
    if (text_[at_++] != '\\') return text_[at_ - 1];
    const char32_t name = text_[at_++];
    const size_t kind = std::u32string_view(U"xuU").find(name);
    if (kind > 2) return name == 'n' ? U'\n' : name;
    std::string digits;
    while (digits.size() < size_t{2} << kind) digits += static_cast<char>(text_[at_++]);
    return static_cast<char32_t>(std::stoul(digits, nullptr, 16));
  }

  void read_part(std::vector<Parts>& rule) {
    const char32_t first = text_[at_++];
    if (first == '|') {
      rule.emplace_back();
    } else if (first == '"') {
      while (text_[at_] != '"') {
        const char32_t character = read_character();
        rule.back().push_back({{}, {{character, character}}});
      }
      ++at_;
    } else if (first == '[') {
      schema::CharSet& set = rule.back().emplace_back().characters;
      while (text_[at_] != ']') {
        const char32_t low = read_character();
        const bool is_range = text_[at_] == '-';
        at_ += is_range ? 1 : 0;
        set.push_back({low, is_range ? read_character() : low});
      }
      ++at_;
    } else if (first != ' ') {
      const size_t end = text_.find_first_of(U" |\n", at_);
      rule.back().push_back({text_.substr(at_ - 1, end - at_ + 1), {}});
      at_ = end;
    }
  }

  void expand(Stack stack, std::set<Stack>& stacks) const {
    if (stack.empty() || stack.back()->rule.empty()) {
      stacks.insert(std::move(stack));
      return;
    }
    const std::vector<Parts>& rule = rules_.at(stack.back()->rule);
    stack.pop_back();
    for (const Parts& parts : rule) {
      Stack longer = stack;
      for (size_t i = parts.size(); i-- > 0;) longer.push_back(&parts[i]);
      expand(std::move(longer), stacks);
    }
  }

  std::u32string text_;
  size_t at_ = 0;
  std::map<std::u32string, std::vector<Parts>> rules_;
};

// Here ' stands for ".
std::string requoted(std::string text) {
  std::ranges::replace(text, '\'', '"');
  return text;
}

wire::Json json(const std::string& text) { return wire::parse_json(requoted(text)).value(); }

std::string times(size_t count, const std::string& text) {
  std::string all;
  for (size_t i = 0; i < count; ++i) all += text;
  return all;
}

// `item` for each number below `count`, with that in place of each @.
std::string listed(size_t count, const std::string& item) {
  std::string all;
  for (size_t i = 0; i < count; ++i) {
    if (i > 0) all += ',';
    for (const char c : item) all += c == '@' ? std::to_string(i) : std::string(1, c);
  }
  return all;
}

// Returns the most stacks that it took.
size_t check(const Result<Constraint>& constraint, const Texts& good, const Texts& bad) {
  if (!constraint) {
    ADD_FAILURE() << constraint.error().message;
    return 0;
  }
  Matcher matcher(constraint->grammar);
  for (const std::string& text : good) EXPECT_TRUE(matcher.accepts(requoted(text))) << text;
  for (const std::string& text : bad) EXPECT_FALSE(matcher.accepts(requoted(text))) << text;
  return matcher.most_stacks;
}

size_t holds(const std::string& schema, const Texts& good, const Texts& bad) {
  SCOPED_TRACE(schema.substr(0, 300));
  return check(constrain_to_schema(json(schema)), good, bad);
}

void check_refusal(const Result<Constraint>& constraint, const std::string& words) {
  ASSERT_FALSE(constraint) << words;
  EXPECT_EQ(constraint.error().code, Code::kInvalid);
  EXPECT_TRUE(constraint.error().message.contains(requoted(words)))
      << constraint.error().message << "\nlacks " << words;
}

void refuses(const std::string& schema, const std::string& words) {
  check_refusal(constrain_to_schema(json(schema)), words);
}

TEST(Constraints, AnyObjectIsJsonThatEveryParserReads) {
  check(constrain_to_object(),
        {"{}", "{'a':[1,-2.5,6.02e23,true,null,{'':'é😀'}]}", R"({'a':'\n\u00e9\uD83D\ude00\\'})"},
        {"[]", "{'a':1,}", "{'a':01}", "{'a':1.}", "{'a':1e999}", "{'a':9223372036854775808}",
         "{'a':'\n'}", R"({'a':'\ud800'})", R"({'a':'\udc00'})", R"({'a':'\x'})", "{} "});
}

TEST(Constraints, SpacingIsNaturalButBounded) {
  check(constrain_to_object(), {"{ 'a': [1, 2] }", "{\n    'a': [\n\t\t1\n    ]\n}"},
        {"{  }", "{\n\n}", "{'a':  1}", "{'a' :1}", "{\n" + times(33, " ") + "}"});
}

TEST(Constraints, TypesAndAnnotations) {
  holds("{'type':['integer','null'],'title':'T','default':'x','x-own':{'if':1},'format':'int32'}",
        {"1", "null"}, {"1.5", "'x'", "true"});
  holds("{'type':'boolean','nullable':true}", {"true", "false", "null"}, {"0"});
  holds("true", {"1", "'a'", "[[]]"}, {"", "nul"});
}

TEST(Constraints, PropertiesComeOnceAndInOrder) {
  holds(
      "{'type':'object','properties':{'a':{},'b':{'type':'null'},'c':{},'d':false},"
      "'required':['b']}",
      {"{'b':null}", "{'a':1,'b':null}", "{'b':null,'c':1}", "{'a':1,'b':null,'c':1}"},
      {"{}", "{'a':1}", "{'b':1}", "{'b':null,'b':null}", "{'b':null,'d':1}", "{'b':null,'e':1}",
       "{,'b':null}"});
  holds(R"({'properties':{'é\n\'':{},'è':{}}})", {R"({'é\u000a\'':1})", "{'è':1}"}, {"{'é':1}"});
}

TEST(Constraints, OtherNamesNeverRepeatAListedOne) {
  holds("{'properties':{'ab':{'type':'string'}},'additionalProperties':{'type':'integer'}}",
        {"{'ab':'x','a':1,'abc':2,'':3}", "{'z':1}"},
        {"{'ab':1}", "{'z':1,'ab':1}", R"({'\u0061b':1})", "{'z':'x'}"});
  holds("{'propertyNames':{'pattern':'^x'},'minProperties':1,'maxProperties':2}",
        {"{'x':1}", "{'xa':1,'xb':2}"}, {"{}", "{'y':1}", "{'xa':1,'xb':2,'xc':3}"});
  holds("{'propertyNames':{'enum':['a','b']}}", {"{'b':1,'a':1}"}, {"{'c':1}"});
}

TEST(Constraints, Arrays) {
  holds("{'items':{'type':'null'},'minItems':1,'maxItems':2}", {"[null]", "[null, null]"},
        {"[]", "[1]", "[null,null,null]", "[null,]"});
  for (const std::string tuple :
       {"{'prefixItems':[{'type':'string'},{'const':1}],'items':false}",
        "{'items':[{'type':'string'},{'const':1}],'additionalItems':false}"}) {
    holds(tuple, {"[]", "['a']", "['a',1]"}, {"[1]", "['a',1,1]"});
  }
  holds("{'items':{'enum':['a','b','c']},'uniqueItems':true,'minItems':2}",
        {"['a','c']", "['a','b','c']"}, {"['a','a']", "['c']"});
  holds("{'type':'array','maxItems':1000000}", {"[" + listed(1024, "1") + "]"},
        {"[" + listed(1025, "1") + "]"});
}

TEST(Constraints, LiteralsAlsoMeetTheirNeighbours) {
  holds("{'enum':[1,12,1.5,'a','ab',null,[1,{'k':2}]]}",
        {"1", "12", "1.5", "'a'", "'ab'", "null", "[1, {'k': 2}]"}, {"2", "'b'", "[1]", "[1,{}]"});
  holds("{'type':'string','enum':['a','bb','cc',1],'minLength':2,'pattern':'b'}", {"'bb'"},
        {"'a'", "'cc'", "1"});
}

TEST(Constraints, LengthsCountCharactersExactly) {
  holds("{'minLength':2,'maxLength':2}", {"'é😀'", R"('\n\ud83d\ude00')"}, {R"('\ud83d\ude00')"});
  for (const size_t most : {0U, 1U, 31U, 32U, 33U, 63U, 64U, 1023U, 1024U, 2500U}) {
    const auto text = [](size_t length) { return "'" + times(length, "x") + "'"; };
    holds(fmt::format("{{'maxLength':{}}}", most), {text(0), text(most / 2), text(most)},
          {text(most + 1)});
    holds(fmt::format("{{'minLength':{}}}", most + 1), {text(most + 1), text(most + 2)},
          {text(most)});
  }
}

TEST(Constraints, Patterns) {
  holds(R"({'pattern':'^[A-Z]{2}-\\d{1,3}(x|yz)?$'})", {"'AB-1'", "'AB-123yz'"},
        {"'AB-'", "'AB-1234'", "'ab-1'", "'AB-1y'"});
  holds("{'pattern':'b+c|^z'}", {"'abbcd'", "'zoo'"}, {"'ac'", "'az'"});
  holds(R"({'pattern':'^[^a]\\\\\\n.$'})", {R"('\'\\\né')"},
        {R"(''\\\né')", R"('a\\\né')", R"('b\\\n\n')"});
  holds(R"({'pattern':'^(?!\\.)(?!.*\\.\\.)(?=.*b)[ab.]+$'})", {"'a.b'"},
        {"'.b'", "'a..b'", "'a'"});
  holds("{'pattern':'^(a*)*(|b)+$','minLength':2,'maxLength':3}", {"'ab'", "'aaa'"},
        {"'a'", "'aaaa'", "'ba'"});
  // Searching for it would take a state for each of 2^20 endings.
  holds("{'pattern':'a[ab]{20}c'}", {"'a" + times(20, "b") + "c'"}, {"'abc'"});
}

TEST(Constraints, Formats) {
  const auto format = [](const std::string& name, const Texts& good, const Texts& bad) {
    holds("{'format':'" + name + "'}", good, bad);
  };
  format("date", {"'2024-02-29'", "'2000-02-29'", "'1999-12-31'"},
         {"'2023-02-29'", "'1900-02-29'", "'2024-04-31'", "'0000-01-01'"});
  format("time", {"'23:59:59.5+01:00'"}, {"'24:00:00Z'", "'12:00:00'"});
  format("date-time", {"'2024-01-01T00:00:00Z'"}, {"'2024-01-01'"});
  format("duration", {"'P1DT2H'", "'P3W'"}, {"'P'", "'P1DT'"});
  format("uuid", {"'123e4567-e89b-42d3-a456-426614174000'"}, {"'123e4567'"});
  format("email", {"'a.b@example.org'"}, {"'a..b@example.org'", "'a@b'"});
  format("hostname", {"'a-b.example'"}, {"'-a'"});
  format("ipv4", {"'192.0.2.255'"}, {"'192.0.2.256'", "'192.0.2.01'"});
  format("ipv6", {"'::'", "'2001:db8::1'", "'1:2:3:4:5:6:7:8'"}, {"'1::2::3'", "'1:2'"});
  holds("{'format':'uri','minLength':1,'maxLength':2083}", {"'https://example.org/a?b=%20'"},
        {"'example'", "'https://a/ b'"});
}

TEST(Constraints, IntegersKeepToTheirBounds) {
  for (const int low : {-120, -9, 0, 7, 99}) {
    for (const int high : {105, 119}) {
      for (const int step : {1, 7}) {
        Texts good;
        Texts bad = {"-0", "007", "100.5"};
        for (int n = -130; n < 130; ++n) {
          (n >= low && n < high && n % step == 0 ? good : bad).push_back(std::to_string(n));
        }
        holds(
            fmt::format("{{'minimum':{},'exclusiveMaximum':{},'multipleOf':{}}}", low, high, step),
            good, bad);
      }
    }
  }
  holds("{'type':'integer','minimum':9007199254740993}",
        {"9007199254740993", "9223372036854775807"}, {"9007199254740992"});
}

TEST(Constraints, NumbersKeepToTheirBoundsOnceRounded) {
  holds("{'minimum':-1.25,'maximum':10.5}", {"-1.25", "-0.5", "0", "0.0", "9.99", "10", "10.50"},
        {"-1.251", "-2", "10.51", "11", "1e2"});
  holds("{'exclusiveMinimum':0,'exclusiveMaximum':1}", {"0.001", "0.999999"},
        {"0", "0.0", "1", "0.99999999999999999"});
  holds("{'minimum':0,'exclusiveMinimum':true}", {"0.5", "6.6e-34"}, {"0", "-1", "0e1"});
}

TEST(Constraints, ReferencesMayRecur) {
  holds(
      "{'$ref':'#/$defs/a~1b%20c','$defs':{'a/b c':{'type':'object','properties':{'next':"
      "{'anyOf':[{'$ref':'#'},{'type':'null'}]}},'required':['next']}}}",
      {"{'next':null}", "{'next':{'next':{'next':null}}}"}, {"{'next':{}}", "null"});
}

TEST(Constraints, AllOfMeetsEveryPart) {
  holds(
      "{'allOf':[{'$ref':'#/definitions/a'},{'properties':{'n':{'maximum':5},'s':{}},"
      "'required':['s']}],'definitions':{'a':{'properties':{'n':{'type':'integer'}}}}}",
      {"{'n':5,'s':1}", "{'s':1}"}, {"{'n':6,'s':1}", "{'n':0.5,'s':1}", "{'n':5}"});
  holds("{'allOf':[{'properties':{'a':{}},'additionalProperties':false},{'properties':{'b':{}}}]}",
        {"{'a':1}"}, {"{'b':1}"});
}

TEST(Constraints, BranchesOfAUnionDoNotMix) {
  holds(
      "{'anyOf':[{'properties':{'v':{'type':'string'},'a':{}},'required':['v','a']},"
      "{'properties':{'v':{'enum':['x',1]},'b':{}},'required':['v','b']},"
      "{'additionalProperties':{'type':'null'}}]}",
      {"{'v':'x','a':1}", "{'v':'x','b':1}", "{'v':1,'b':1}", "{'v':null,'z':null}"},
      {"{'v':'y','b':1}", "{'v':1,'a':1}", "{'v':null,'a':1}", "{'v':1}"});
}

TEST(Constraints, OneOfMatchesJustOne) {
  holds("{'oneOf':[{'enum':['a','b']},{'enum':['b','c']}]}", {"'a'", "'c'"}, {"'b'"});
  holds(
      "{'type':'object','properties':{'a':{},'b':{}},"
      "'oneOf':[{'required':['a']},{'required':['b']}]}",
      {"{'a':1}", "{'b':1}"}, {"{}", "{'a':1,'b':1}"});
  holds(
      "{'type':'object','oneOf':[{'properties':{'t':{'const':1}}},{'properties':{'t':{'const':2}}}]"
      "}",
      {"{'t':1}", "{'t':2}"}, {"{}"});
  holds(
      "{'discriminator':{'propertyName':'t'},'type':'object','oneOf':["
      "{'properties':{'a':{},'t':{'const':1}},'required':['a']},"
      "{'properties':{'b':{},'t':{'const':2}},'required':['b']}]}",
      {"{'t':1,'a':0}", "{'t':2,'b':0}"}, {"{'a':0}", "{'t':1,'b':0}"});
  refuses("{'items':{'oneOf':[{'maxLength':5},{'minLength':3}]}}", "'oneOf' at #/items cannot");
}

TEST(Constraints, NotRulesOutTypesAndStrings) {
  holds("{'anyOf':[{'not':{}},{'type':'null'}]}", {"null"}, {"1", "{}"});
  holds("{'type':'string','not':{'enum':['no']}}", {"'n'", "'not'"}, {"'no'"});
  refuses("{'not':{'multipleOf':2}}", "'not' at # cannot");
}

TEST(Constraints, ARecursiveUnionTakesNoMoreStacksAsItDeepens) {
  const std::string schema =
      "{'anyOf':[{'type':'null'}," +
      listed(8,
             "{'type':'object','properties':{'left':{'$ref':'#','title':'@'},'op':{'const':@}},"
             "'required':['left','op']}") +
      "]}";
  const auto nested = [](size_t depth) {
    return times(depth, "{'left':") + "null" + times(depth, ",'op':3}");
  };
  EXPECT_EQ(holds(schema, {nested(40)}, {}), holds(schema, {nested(2)}, {}));
}

TEST(Constraints, LargeEnumsAndManyOptionsTakeFewStacks) {
  EXPECT_LT(holds("{'enum':[" + listed(5000, "'item @'") + "]}", {"'item 4999'"}, {"'item 5000'"}),
            16);
  EXPECT_LT(holds("{'properties':{" + listed(250, "'p@':{'type':'null'}") + "}}",
                  {"{'p3':null,'p249':null}"}, {"{'p3':null,'p2':null}"}),
            16);
}

TEST(Constraints, RefusesWhatWouldMultiplyTheStacks) {
  refuses(
      "{'type':'array','anyOf':[{'prefixItems':[{'items':{'$ref':'#'}},{'const':1}]},"
      "{'prefixItems':[{'items':{'$ref':'#'},'maxItems':2},{'const':2}]}]}",
      "alternatives open at once");
  // Each letter leads to a state of its own, so libllama would take seconds for a token.
  std::string pairs = "aa";
  for (char c = 'b'; c <= 'z'; ++c) pairs += {'|', c, c};
  refuses("{'pattern':'^.*(" + pairs + ")$'}", "alternatives open at once");
  refuses("{'anyOf':[" + listed(100, "{'type':'string','pattern':'^[a-z]*@$'}") + "]}",
          "alternatives open at once");
  std::string ideographs;
  for (int i = 0; i < 600; ++i) ideographs += fmt::format("'\\u{:x}',", 0x4E00 + i);
  refuses("{'enum':[" + ideographs + "1]}", "alternatives open at once");
}

TEST(Constraints, RefusesByNameAndPlaceWhatItCannotEnforce) {
  refuses("{'properties':{'a/b':{'items':{'contains':{}}}}}",
          "'contains' at #/properties/a~1b/items");
  refuses("{'$ref':'#/$defs/a','$defs':{'a':{'if':{}}}}", "'if' at #/$defs/a");
  refuses("{'items':{'uniqueItems':true}}", "'uniqueItems' at #/items");
  refuses("{'multipleOf':0.01}", "'multipleOf' at #");
  refuses("{'minProperties':2}", "'minProperties' at #");
  refuses("{'format':'regex'}", "'format' at #");
  refuses("{'minimum':1e30}", "no number within 64 bits");
  refuses("{'items':{'$id':'inner','$ref':'#'}}", "'$ref' at #/items");
  for (const std::string pattern :
       {R"((a)\\1)", R"(\\bx)", R"(\\p{L})", "a(?=b)", "(?<!a)b", "(?i)a", "(", ")", "[a", "[z-a]",
        "*", "a{2,1}", "a{,2}", R"(\\u12)"}) {
    refuses("{'pattern':'" + pattern + "'}", "'pattern' at # cannot be enforced");
  }
}

TEST(Constraints, RefusesMalformedSchemas) {
  refuses("[]", "at # must be an object or a boolean, not an array");
  refuses("{'type':'str'}", "'type' at # has 'str'");
  refuses("{'minLength':-1}", "'minLength' at # must be a whole number");
  refuses("{'required':true}", "'required' at # must be an array");
  refuses("{'$ref':'#/$defs/gone'}", "which does not exist");
  refuses("{'$ref':'other.json'}", "must be '#' or start with '#/'");
}

TEST(Constraints, RefusesWhatNothingSatisfies) {
  for (const std::string schema :
       {"false", "{'enum':[]}", "{'anyOf':[]}", "{'allOf':[{'type':'null'},{'type':'string'}]}",
        "{'type':'integer','minimum':0.2,'maximum':0.8}", "{'type':'string','pattern':'a^b'}",
        "{'type':'array','minItems':2,'maxItems':1}"}) {
    refuses(schema, "no value satisfies the schema at #");
  }
  refuses("{'type':'object','properties':{'a':{'enum':[]}},'required':['a']}", "at #/properties/a");
  refuses("{'type':'object','properties':{'a':{'$ref':'#'}},'required':['a']}", "contain itself");
  refuses("{'$ref':'#'}", "refers to itself");
  refuses("{'anyOf':[{'type':'null'},{'$ref':'#'}]}", "refers to itself");
  refuses("{'not':{'$ref':'#'}}", "deeper than the limit");
}

TEST(Constraints, RefusesBeyondItsLimits) {
  refuses("{'minItems':1025}", "above the limit of 1024");
  refuses("{'pattern':'^((a{99}){99}){99}$'}", "limit of 4096 states");
  refuses("{'pattern':'(((){999}){999}){999}'}", "steps");
  refuses("{'pattern':'" + times(40, "(") + times(40, ")") + "'}", "limit of 32");
  refuses("{'allOf':[" + listed(12, "{'anyOf':[{'minimum':@},{'maximum':@}]}") + "]}",
          "limit of 1024 alternatives");
  refuses("{'properties':{" + listed(3000, "'p@':{}") + "}}", "steps");
  refuses("{'const':'" + times(kLongestGrammar, "x") + "'}", "limit of 262144 bytes");
  refuses("{'required':['" + times(1025, "x") + "']}", "limit of 1024 bytes");
  std::string chain;
  for (int i = 0; i < 200; ++i) chain += fmt::format("'{}':{{'$ref':'#/{}'}},", i, i + 1);
  refuses("{" + chain + "'200':{},'$ref':'#/0'}", "limit of 128 references");
}

std::string call(const std::string& name, const std::string& arguments) {
  return "<tool_call>\n{'name': '" + name + "', 'arguments': " + arguments + "}\n</tool_call>";
}

std::vector<Tool> two_tools() {
  return {{"get", json("{'properties':{'n':{'$ref':'#/$defs/n'}},'required':['n'],"
                       "'$defs':{'n':{'type':'integer'}}}")},
          {"get_all", {}}};
}

TEST(ToolConstraints, EachCallHasItsOwnToolsArguments) {
  const Result<Constraint> constraint = constrain_to_tools(two_tools(), {.is_required = true});
  const std::string one = call("get", "{'n': 1}");
  check(constraint, {one, one + "\n" + call("get_all", "{}"), times(kMostCalls, one + "\n")},
        {"", "Hello", call("get", "{}"), call("get", "1"), call("get_all", "{'n': 1}"),
         call("other", "{}"), one + "Done", times(kMostCalls + 1, one)});
  EXPECT_EQ(constraint.value().trigger, "");
}

TEST(ToolConstraints, AnOptionalCallWaitsForItsTrigger) {
  const Result<Constraint> constraint = constrain_to_tools(two_tools(), {.allows_several = false});
  check(constraint, {call("get_all", "{}")}, {times(2, call("get_all", "{}"))});
  EXPECT_EQ(constraint.value().trigger, kCallOpens);
}

TEST(ToolConstraints, AnAnswerIsHeldToItsSchema) {
  const wire::Json answer = json("{'type':'array'}");
  const Result<Constraint> constraint = constrain_to_tools(two_tools(), {.answer = &answer});
  check(constraint, {"[1]", call("get_all", "{}")}, {"Hello", "{}", "[]" + call("get_all", "{}")});
  EXPECT_EQ(constraint.value().trigger, "");
}

TEST(ToolConstraints, RefusalsNameTheTool) {
  const auto with = [](Tool tool) {
    std::vector<Tool> tools = two_tools();
    tools.push_back(std::move(tool));
    return constrain_to_tools(tools, {});
  };
  check_refusal(with({"get", {}}), "two tools are named 'get'");
  check_refusal(with({"a b", {}}), "the tool name 'a b'");
  check_refusal(with({"f", json("{'type':'string'}")}), "tool 'f' must be a schema for an object");
  check_refusal(with({"f", json("{'properties':{'a':{'if':{}}}}")}), "'if' at f#/properties/a");
  check_refusal(with({"f", json("{'properties':{'a':false},'required':['a']}")}),
                "no value satisfies the schema at f#/properties/a");
}

// The content, and then "|NAME ARGUMENTS" for each call, which must not depend on the pieces.
std::string parted(const std::string& output, bool has_trigger = true) {
  using Kind = ToolCallReader::Delta::Kind;
  std::set<std::string> results;
  for (size_t size = 1; size <= output.size(); ++size) {
    ToolCallReader reader(has_trigger);
    std::string all;
    uint32_t names = 0;
    const auto take = [&](const std::vector<ToolCallReader::Delta>& deltas) {
      for (const ToolCallReader::Delta& delta : deltas) {
        EXPECT_FALSE(delta.text.empty());
        names += delta.kind == Kind::kName ? 1 : 0;
        EXPECT_EQ(delta.index + (delta.kind == Kind::kContent ? 0 : 1), names);
        all += delta.kind == Kind::kName ? "|" + delta.text + " " : delta.text;
      }
    };
    for (size_t at = 0; at < output.size(); at += size) {
      take(reader.read(requoted(output.substr(at, size))));
    }
    take(reader.finish());
    EXPECT_EQ(reader.calls(), names);
    std::ranges::replace(all, '"', '\'');
    results.insert(all);
  }
  EXPECT_EQ(results.size(), 1);
  return *results.begin();
}

TEST(ToolCallReader, PartsTextFromCallsAndDropsTheSpaceAroundThem) {
  EXPECT_EQ(parted("Let me see. <\n\n" + call("a", "{'x': {}}") + "\n" + call("b", "{}") + "\n"),
            "Let me see. <|a {'x': {}}|b {}");
  EXPECT_EQ(parted("<<tool_call>{'name':'a','arguments':{}}</tool_call>"), "<|a {}");
}

TEST(ToolCallReader, LeavesPlainTextAsItIs) {
  for (const std::string text : {" a <tool> b \n", "x <tool_cal"}) EXPECT_EQ(parted(text), text);
}

TEST(ToolCallReader, IgnoresTagsAndBracesInStrings) {
  const std::string arguments = R"({'a': '}}</tool_call><tool_call>\'{', 'b\\': '}'})";
  EXPECT_EQ(parted(call("f", arguments) + call("g", "{}")), "|f " + arguments + "|g {}");
  EXPECT_EQ(parted("{'a': ' <tool_call>'}", false), "{'a': ' <tool_call>'}");
  EXPECT_EQ(parted(call("f", "{}"), false), "|f {}");
}

TEST(ToolCallReader, KeepsWhatItCanOfACallThatWasCutShort) {
  EXPECT_EQ(parted("Hi <tool_call>\n{'name': 'ge"), "Hi");
  EXPECT_EQ(parted("<tool_call>\n{'name': 'get', 'arguments': {'a': [1"), "|get {'a': [1");
  EXPECT_EQ(parted(call("f", "{}") + "\n<tool_"), "|f {}");
  EXPECT_EQ(parted("<tool_", false), "");
}

TEST(ToolCallReader, PassesOnANameAndArgumentsAsSoonAsTheyCome) {
  ToolCallReader reader;
  EXPECT_EQ(reader.read(R"(<tool_call>{"name":"f")").at(0).text, "f");
  EXPECT_EQ(reader.read(R"(,"arguments":{"é)").at(0).text, R"({"é)");
}

}  // namespace
}  // namespace rateio::language::constraints_test
