#include "language/chat_template.h"

#include <gtest/gtest.h>

#include "language/jinja/jinja.h"

namespace rateio::language::chat_template_test {
namespace {

using wire::Json;

struct Case {
  std::string source;
  std::string expected;
};

constexpr std::string_view kHello = R"({"messages": [{"role": "user", "content": "Hi"}]})";

constexpr std::string_view kWeather = R"({"messages": [
  {"role": "user", "content": "Rain?"},
  {"role": "assistant", "content": "", "tool_calls": [
    {"id": "a", "type": "function", "function": {"name": "sky", "arguments": {"in": "Évora\n"}}},
    {"id": "b", "type": "function", "function": {"name": "sky", "arguments": {"at": [1, 2.0]}}}]},
  {"role": "tool", "tool_call_id": "a", "content": "dry"},
  {"role": "tool", "tool_call_id": "b", "content": "wet"},
  {"role": "user", "content": "So?"}],
 "tools": [{"type": "function", "function": {"name": "sky", "description": "Looks up"}}]})";

constexpr std::string_view kCalls = R"(<tool_call>
{"name": "sky", "arguments": {"in": "Évora\n"}}
</tool_call>
<tool_call>
{"name": "sky", "arguments": {"at": [1, 2.0]}}
</tool_call>)";

constexpr std::string_view kEcho =
    "{% for m in messages %}[{{ m.role }}:{{ m.content }}]{% endfor %}";

std::string text_or_error(const Result<std::string>& result) {
  return result ? *result : result.error().message;
}

Result<std::string> prompt(std::string_view source, const Json& chat) {
  return RATEIO_TRY(ChatTemplate::parse(source, {"<s>", "</s>"})).render(chat);
}

std::string prompt_text(std::string_view source, std::string_view chat = kHello) {
  return text_or_error(prompt(source, wire::parse_json(chat).value()));
}

// With none of a chat's trials, in the middle of July 2001.
Result<std::string> run(std::string_view source) {
  return jinja::render(*RATEIO_TRY(jinja::parse(source)), {}, 995'000'000);
}

void expect_output(std::initializer_list<Case> cases) {
  for (const auto& [source, expected] : cases) {
    EXPECT_EQ(text_or_error(run(source)), expected) << source;
  }
}

void expect_values(std::initializer_list<Case> cases) {
  for (const auto& [source, expected] : cases) expect_output({{"{{ " + source + " }}", expected}});
}

void expect_errors(Code code, std::initializer_list<Case> cases) {
  for (const auto& [source, expected] : cases) {
    const Result<std::string> result = run(source);
    ASSERT_FALSE(result) << source.substr(0, 200);
    EXPECT_EQ(result.error().code, code) << result.error().message;
    EXPECT_TRUE(result.error().message.contains(expected)) << result.error().message;
  }
}

std::string times(size_t count, std::string_view text) {
  std::string out;
  for (size_t i = 0; i < count; ++i) out += text;
  return out;
}

TEST(Jinja, DropsTheSpaceAroundTagsAsTransformersDoes) {
  expect_output({
      {"a\n  {% if true %}\n  b\n  {% endif %}\nc\n", "a\n  b\nc"},
      {"a {% if true %} b{% endif %}\n\nc", "a  b\nc"},
      {"a \n {{- 'b' -}} \n c\r\n  {{ 'd' }}\ne", "abc\n  d\ne"},
      {"  {%+ if true +%}\na{% endif %}", "  \na"},
      {"a\n {# {{ b #}\nc {#- d -#} e", "a\nce"},
      {"{% raw %}{{ a }}{% if %}{% endraw %}\nb", "{{ a }}{% if %}b"},
      {"{ {{ '}}' }}{{ {'a': {'b': 1}}}} {", "{ }}{'a': {'b': 1}} {"},
  });
}

TEST(Jinja, ComputesAndPrintsAsPythonDoes) {
  expect_values({
      {"1 + 2 * 3 ** 2, -7 // 2, -7 % 3, 7 / 2, 4 / 2, 2 ** -1", "(19, -4, 2, 3.5, 2.0, 0.5)"},
      {R"([none, true, 1e16, 1_000, (1,), "it's", 'a\n'])",
       R"([None, True, 1e+16, 1000, (1,), "it's", 'a\n'])"},
      {"1 < 2 <= 2, 3 > 2 > 2, 1 == 1.0, [1, 2] < [1, 3]", "(True, False, True, True)"},
      {"{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, 'b' in 'abc', 1 not in [1]", "(True, True, False)"},
      {"'' or 'a', 0 and a.b, not 1 == 2, 'x' if [] else 'y' if 1", "('a', 0, True, 'y')"},
      {"'a' ~ 1 ~ none ~ 'b' * 2 ~ ([0] * 2 + [1])", "a1Nonebb[0, 0, 1]"},
      {R"('\u00e9\x41\101\d' 'b')", R"(éAA\db)"},
      {"'%s=%d%%' % ('a', 1), '{1}{{{x}}}'.format(0, 1, x=2)", "('a=1%', '1{2}')"},
      {"range(5, 0, -2) | list, dict({'a': 1}, **{'b': 2})", "([5, 3, 1], {'a': 1, 'b': 2})"},
      {"strftime_now('%B %Y')", "July 2001"},
  });
}

TEST(Jinja, CountsStringsInCodePoints) {
  expect_values({
      {"'aé日😀' | length, 'aé日😀'[2], 'aé日😀'[-1], 'é日'.find('日')", "(4, '日', '😀', 1)"},
      {"'aé日😀'[1:-1], 'aé日😀'[::-2], 'aé'[-9:9], 'aé'[2:1]", "('é日', '😀é', 'aé', '')"},
      {"[0, 1, 2, 3][1:], [0, 1, 2, 3][-2::-1], [0, 1][5:], [[7]].0.0",
       "([1, 2, 3], [2, 1, 0], [], 7)"},
      {R"('\u3000 a\u00a0' | trim, 'éaè'.strip('é'), 'é日' | list)", "('a', 'aè', ['é', '日'])"},
  });
}

TEST(Jinja, HasPythonsMethods) {
  expect_values({
      {"' a  b c '.split(), ' a  b c '.split(none, 1), 'a,,b'.split(',')",
       "(['a', 'b', 'c'], ['a', 'b c '], ['a', '', 'b'])"},
      {"'a.b.c'.rsplit('.', 1), 'a.b.c'.partition('.')", "(['a.b', 'c'], ('a', '.', 'b.c'))"},
      {"'ab'.startswith(('x', 'a')), 'ab'.endswith('a'), 'aaa'.count('aa')", "(True, False, 1)"},
      {"'aaa'.replace('a', 'b', 2), 'aé'.replace('', '-'), 'aa'.replace('a', '')",
       "('bba', '-a-é-', '')"},
      {"'aB cD'.title(), 'aB cD'.capitalize(), '-'.join('ab')", "('Ab Cd', 'Ab cd', 'a-b')"},
      {"{'a': 1}.get('b'), {'a': 1}.get('b', 2), {'items': 1}.items() | list",
       "(None, 2, [('items', 1)])"},
  });
  expect_output(
      {{"{% set a = [1] %}{% set b = a + [] %}{% set _ = a.append(2) %}{{ a.pop(0), a, b }}",
        "(1, [2], [1])"}});
}

TEST(Jinja, HasTheUsualFiltersAndTests) {
  expect_values({
      {"[{'a': 1}, {'a': 2}, {}] | selectattr('a', 'defined') | map(attribute='a') | sum", "3"},
      {"['a', '', 'b'] | select | reject('equalto', 'a') | map('upper') | join(', ')", "B"},
      {"['b', 'A', 'a'] | unique | sort, {'b': 1, 'a': 2} | dictsort | first",
       "(['A', 'b'], ('a', 2))"},
      {"[2, 3, 1] | max, [2, 3] | reverse | last, -2 | abs, 2.567 | round(1)", "(3, 2, 2, 2.6)"},
      {"' 12 ' | int, '1.9' | int, 'x' | int(7), '2' | float", "(12, 1, 7, 2.0)"},
      {"a | default('x'), '' | default('x'), '' | default('x', true)", "('x', '', 'x')"},
      {R"('a\n\nb' | indent(2) ~ '<&' | e)", "a\n\n  b&lt;&amp;"},
      {"'a' is iterable, {} is mapping, 1 is true, 4 is divisibleby 2, 3 is not odd",
       "(True, True, False, True, False)"},
      {R"(('{"a": [1]}' | from_json).a)", "[1]"},
  });
}

TEST(Jinja, WritesJsonAsPythonDoes) {
  expect_values({
      {R"({'b': [1, 2.0, none], 'a': '<é"\n\x01'} | tojson)",
       R"({"b": [1, 2.0, null], "a": "<é\"\n\u0001"})"},
      {"{'a': [true], 'b': {}} | tojson(indent=1)", "{\n \"a\": [\n  true\n ],\n \"b\": {}\n}"},
      {"{2: 'é😀', 1: 0} | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':'))",
       R"({"1":0,"2":"\u00e9\ud83d\ude00"})"},
  });
}

TEST(Jinja, LetsAnUndefinedValueBeTestedButNotUsed) {
  expect_values({{"a is defined, a | length, a ~ 'x', {}.b is undefined, [][0] is defined, 1 in a",
                  "(False, 0, 'x', True, False, False)"}});
  expect_errors(Code::kInvalid,
                {
                    {"\n{{ a.b }}", R"(line 2: cannot read "b" of the undefined "a")"},
                    {"{{ 'x' + a }}", R"(cannot apply + to a string and the undefined "a")"},
                    {"{{ a() }}", R"(cannot call the undefined "a")"},
                });
}

TEST(Jinja, RunsLoops) {
  expect_output({
      {"{% for x in 'abc' if x != 'b' %}{{ loop.index }}/{{ loop.length }}{{ loop.previtem }}{{ x "
       "}}{{ loop.nextitem }}{{ loop.cycle('+', '-') }}{{ ',' if not loop.last }}{% endfor %}",
       "1/2ac+,2/2ac-"},
      {"{% for k, (a, b) in {'x': [1, 2]}.items() %}{{ k }}{{ a + b }}{% endfor %}", "x3"},
      {"{% for x in a %}{% else %}none{% endfor %}", "none"},
      {"{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i == 3 %}{% break %}{% endif "
       "%}{% for j in [0] %}{% endfor %}{{ loop.index0 }}{% endfor %}",
       "02"},
  });
}

TEST(Jinja, KeepsVariablesToTheirScope) {
  expect_output({
      {"{% set a = 1 %}{% for i in [1, 2] %}{{ a }}{% set a = 5 %}{% endfor %}{{ a }}", "111"},
      {"{% set n = namespace(a=1) %}{% for i in [1, 2] %}{% set n.a = n.a + i %}{% endfor %}{{ n.a "
       "}}",
       "4"},
      {"{% macro f(a, b=a + 1) %}{{ a }}{{ b }}{{ g }}{{ i }}{% endmacro %}{% set g = '!' %}{% for "
       "i in [7] %}{{ f(1) ~ f(b=0, a=2) }}{% endfor %}",
       "12!20!"},
      {"{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(3) }}", "3210"},
      {"a{% set b | trim %} b {% endset %}{% filter upper %}{{ b }}c{% endfilter %}{% generation "
       "%}d{% endgeneration %}",
       "aBCd"},
  });
}

TEST(Jinja, LeavesAStringAsItWasWhenAnotherGrowsFromIt) {
  expect_output(
      {{"{% set a = 'a' * 300 + 'b' %}{% set c = a + 'c' %}{% set d = a + 'd' %}{{ a[299:], "
        "c[299:], d[299:] }}",
        "('ab', 'abc', 'abd')"}});
}

TEST(Jinja, NamesWhatItDoesNotUnderstandAndItsLine) {
  expect_errors(
      Code::kInvalid,
      {
          {"a\n{% include 'b' %}", R"(line 2 of the chat template: unknown tag "include")"},
          {"{% if false %}\n\n{{ a | wordwrap }}{% endif %}",
           R"(line 3 of the chat template: unknown filter "wordwrap")"},
          {"{{ a is odder }}", R"(unknown test "odder")"},
          {"\n{% for a in b %}\n\n", R"(line 2 of the chat template: this tag has no "endfor")"},
          {"{% if a %}{% endfor %}", R"(unexpected tag "endfor")"},
          {"{% break %}", "outside any loop"},
          {"{{ 1 + }}", R"(expected an expression but found "}}")"},
          {"{{ 'a\n\n", "line 1 of the chat template: a string is never closed"},
          {"{{ a", "never closed"},
          {"{# a", "never closed"},
          {R"({{ '\ud800' }})", "no character"},
          {"\xff", "not valid UTF-8"},
      });
}

TEST(Jinja, RefusesArithmeticWithNoAnswer) {
  expect_errors(Code::kInvalid, {
                                    {"{{ 1 // 0 }}", "division by zero"},
                                    {"{{ 2 ** 64 }}", "does not fit"},
                                    {"{{ (-9223372036854775807 - 1) // -1 }}", "does not fit"},
                                    {"{{ [1][::0] }}", "cannot be zero"},
                                });
}

TEST(Jinja, RefusesSourceBeyondItsLimits) {
  expect_errors(Code::kInvalid,
                {
                    {std::string(jinja::kLongestSource + 1, 'a'), "more than the limit of 262144"},
                    {"{{ " + times(9000, "(") + " }}", "nested deeper"},
                    {"{{ " + times(9000, "not ") + "a }}", "nested deeper"},
                    {"{{ " + times(9000, "-") + "a }}", "nested deeper"},
                    {"{{ a" + times(9000, ".b") + " }}", "nested deeper"},
                    {"{{ a" + times(9000, "|trim") + " }}", "nested deeper"},
                    {times(9000, "{% if a %}"), "nested deeper"},
                });
  expect_values({{"0" + times(9000, " + 1"), "9000"}});
}

TEST(Jinja, StopsARenderingAtItsLimits) {
  expect_errors(
      Code::kTooLarge,
      {
          {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recurses deeper"},
          {"{% set a = [] %}{% set _ = a.append(a) %}{{ a | tojson }}", "recurses deeper"},
          {"{% set a = 'a' * 99999 %}{% for i in range(99999) %}{{ a | length }}{% endfor %}",
           "steps"},
          {"{{ range(10 ** 18) }}", "beyond the limit of 100000"},
          {"{{ 'a' * 9999 * 10 ** 18 }}", "longer than the limit of 32 MiB"},
          {"{% set a = 'a' * 9999 %}{% for i in range(9999) %}{{ a }}{% endfor %}", "32 MiB"},
          {"{{ [0] * 10 ** 18 }}", "128 MiB of memory"},
          {"{{ dict(*range(999)) }}", "256 arguments"},
      });
}

TEST(ChatTemplate, GivesItsOwnVariablesPrecedenceOverAChats) {
  EXPECT_EQ(prompt_text("{{ bos_token, eos_token, add_generation_prompt, tools, messages, think }}",
                        R"({"messages": [{"role": "user", "content": "{{ 1 }}", "name": "Ana"}],
                            "variables": {"think": false, "bos_token": "x", "eos_token": "x",
                              "messages": [], "tools": [1], "add_generation_prompt": false}})"),
            "('<s>', '</s>', True, None, [{'role': 'user', 'content': '{{ 1 }}', 'name': 'Ana'}], "
            "False)");
}

TEST(ChatTemplate, PassesOnATemplatesRefusal) {
  const auto result = prompt("{{ raise_exception('Not ' ~ messages[0].content) }}",
                             wire::parse_json(kHello).value());
  ASSERT_FALSE(result);
  EXPECT_EQ(result.error().code, Code::kInvalid);
  EXPECT_EQ(result.error().message, "the chat template refuses the conversation: Not Hi");
}

TEST(ChatTemplate, NeverEscapesTheMarkOfAClientsText) {
  EXPECT_EQ(prompt_text("{% set c = messages[0].content %}{{ c | trim }}{{ c | tojson }}{{ c | "
                        "tojson(ensure_ascii=true) }}{{ [c] }}",
                        R"({"messages": [{"role": "user", "content": "\ufdd0"}]})"),
            "\uFDD0\"\uFDD0\"\"\uFDD0\"['\uFDD0']");
}

TEST(PlainMessages, TurnToolsCallsAndResultsIntoText) {
  const std::vector<PlainMessage> messages = plain_messages(wire::parse_json(kWeather).value());
  ASSERT_EQ(messages.size(), 4);
  EXPECT_EQ(messages[0].role, "system");
  EXPECT_TRUE(messages[0].content.contains(R"({"name": "sky", "description": "Looks up"})"));
  EXPECT_TRUE(messages[0].content.contains("<tool_call>\n{\"name\": "));
  EXPECT_EQ(messages[2].content, kCalls);
  EXPECT_EQ(messages[3].role, "user");
  EXPECT_EQ(
      messages[3].content,
      "<tool_response>\ndry\n</tool_response>\n<tool_response>\nwet\n</tool_response>\n\nSo?");
}

// One that describes tools, and writes each call `c` with `call`.
std::string with_tools(std::string_view call) {
  return "{{ tools | tojson if tools }}{% for m in messages %}[{{ m.role }}:{{ m.content }}"
         "{% for c in m.tool_calls | map(attribute='function') %}{{ '\\n' if not loop.first }}" +
         std::string(call) + "{% endfor %}]{% endfor %}";
}

TEST(ChatTemplate, LeavesToolsToATemplateThatWritesCallsInOurForm) {
  EXPECT_EQ(prompt_text(with_tools("<tool_call>\n{{ c | tojson }}\n</tool_call>"), kWeather),
            R"([{"type": "function", "function": {"name": "sky", "description": "Looks up"}}])"
            "[user:Rain?][assistant:" +
                std::string(kCalls) + "][tool:dry][tool:wet][user:So?]");
}

TEST(ChatTemplate, GivesPlainMessagesToAnyOtherTemplate) {
  std::string expected;
  for (const auto& [role, content] : plain_messages(wire::parse_json(kWeather).value())) {
    expected.append("[").append(role).append(":").append(content).append("]");
  }
  EXPECT_EQ(prompt_text(kEcho, kWeather), expected);
  EXPECT_EQ(
      prompt_text(with_tools("<tool_call>{{ c.name }}({{ c.arguments }})</tool_call>"), kWeather),
      expected);
}

TEST(ChatTemplate, MovesSystemTextThatATemplateWouldRefuseOrDrop) {
  const std::string_view chat = R"({"messages": [
    {"role": "system", "content": "A"}, {"role": "system", "content": "B"},
    {"role": "user", "content": "C"}, {"role": "assistant", "content": "D"},
    {"role": "system", "content": "E"}, {"role": "user", "content": "F"}]})";
  const auto after = [&](std::string_view start) {
    return prompt_text(std::string(start).append(kEcho), chat);
  };
  EXPECT_EQ(after(""), "[system:A][system:B][user:C][assistant:D][system:E][user:F]");
  EXPECT_EQ(after("{{ raise_exception('no') if messages[0].role == 'system' }}"),
            "[user:A\n\nB\n\nC][assistant:D][user:E\n\nF]");
  EXPECT_EQ(after("{% set messages = messages | rejectattr('role', 'eq', 'system') %}"),
            "[user:A\n\nB\n\nC][assistant:D][user:E\n\nF]");
  EXPECT_EQ(after("{% set messages = messages[:1] + messages[1:] | rejectattr('role', 'eq', "
                  "'system') | list %}"),
            "[system:A\n\nB][user:C][assistant:D][user:E\n\nF]");
}

TEST(ChatTemplate, GivesPartsToATemplateThatReadsNothingElse) {
  EXPECT_EQ(prompt_text("{% for m in messages %}{% for p in m.content if p.type == 'text' %}<{{ "
                        "p.text }}>{% endfor %}{% endfor %}"),
            "<Hi>");
}

TEST(ChatTemplate, LeavesToolsUndefinedForATemplateThatFailsOnNone) {
  EXPECT_EQ(prompt_text(std::string("{% for t in tools %}{% endfor %}").append(kEcho)),
            "[user:Hi]");
}

// Copying at each turn would need 32 GiB.
TEST(ChatTemplate, GathersALongChatWithinItsLimits) {
  const Json message{Json::Object{{"role", {"user"}}, {"content", {std::string(1024, 'a')}}}};
  const Json chat{Json::Object{{"messages", {Json::Array(8192, message)}}}};
  const auto result = prompt(
      "{% set n = namespace(text='', seen=[]) %}{% for m in messages %}"
      "{% set n.text = n.text + (m.content | trim) + '.' %}{% set n.seen = n.seen + [m] %}"
      "{% set rest = messages[loop.index:] %}{% endfor %}{{ n.seen | length }}{{ n.text }}",
      chat);
  ASSERT_TRUE(result) << result.error().message;
  EXPECT_TRUE(*result == "8192" + times(8192, std::string(1024, 'a') + "."));
}

}  // namespace
}  // namespace rateio::language::chat_template_test
