// Mutates formulas' texts under the sanitizers. Whatever the parser accepts must then survive
// everything that a graph meets. MYOPS_FUZZ_ROUNDS sets the length of the run.
#include <c10/util/Exception.h>
#include <gtest/gtest.h>
#include <myops/formula/derivative.h>
#include <myops/formula/lower.h>
#include <myops/formula/repair.h>
#include <myops/formula/source.h>
#include <myops/pointwise/evaluator/schedule.h>

#include <cstdlib>
#include <numeric>
#include <random>

namespace myops::fuzz {
namespace {

constexpr std::string_view kSeed = R"(myops formula 1
seed(x, y; a=1, b=a)
argument 0
argument 1
argument 2
constant -0.5
absorbing multiply 0 2
narrow 4 3
less 5 1
not 6
where 0 2 7
pow 8 1
stop_gradient 9
incoming
own_result
multiply 11 12
route 0 13
tanh 11
route 2 15 14
custom_gradient 10 16
type_index
fmod 17 18
divide 19 17
results 20 5
)";

const std::vector<std::string> kWords{"0",
                                      "1",
                                      "2",
                                      "5",
                                      "11",
                                      "12",
                                      "14",
                                      "17",
                                      "-1",
                                      "99999999999999999999",
                                      "nan",
                                      "1e999",
                                      "",
                                      " ",
                                      "\n",
                                      "add",
                                      "absorbing exp",
                                      "cast",
                                      "zero_absorbs",
                                      "and",
                                      "equal",
                                      "floor",
                                      "route",
                                      "incoming",
                                      "own_result",
                                      "custom_gradient",
                                      "where",
                                      "stop_gradient",
                                      "results",
                                      "argument",
                                      "constant",
                                      "(",
                                      ")",
                                      ";",
                                      "=",
                                      "\"",
                                      "\xff"};

std::string mutated(std::string text, std::mt19937& random) {
  for (unsigned edits = 1 + random() % 3; edits > 0 && !text.empty(); --edits) {
    const size_t place = random() % text.size();
    const size_t word = text.find_last_of(" \n", place) + 1;
    const size_t line = text.rfind('\n', place) + 1;
    const auto length_to = [&](const char* ends, size_t from) {
      return std::min(text.find_first_of(ends, from), text.size()) - from;
    };
    switch (random() % 8) {
      case 0:
        text[place] = static_cast<char>(random());
        break;
      case 1:
        text.erase(place, random() % 4 == 0 ? text.size() : 1);
        break;
      case 2:
        text.insert(line, text.substr(line, length_to("\n", line) + 1));
        break;
      case 3:
      case 4:
        text.replace(word, length_to(" \n", word), kWords[random() % kWords.size()]);
        break;
      default:
        text.replace(word, length_to(" \n", word), std::to_string(random() % 21));
    }
  }
  return text;
}

void exercise(const formula::Description& parsed) {
  const std::string canonical = to_text(parsed);
  ASSERT_EQ(to_text(formula::parse(canonical)), canonical);
  if (parsed.graph.results().size() == 1) to_header(parsed, "Fuzzed");

  const int arity = formula::Signature(parsed.signature).size;
  std::vector<int> all(arity);
  std::iota(all.begin(), all.end(), 0);
  const std::vector<int> first{0};
  const formula::Graph backward = backward_graph(parsed.graph, {1, arity, arity}, all, first);
  const formula::Graph twice = forward_graph(backward, {1, arity, arity + 1}, first);
  for (const auto& [graph, count] : {std::pair(&parsed.graph, arity), {&twice, arity + 2}}) {
    // The scheduler raises if a step that it cannot compute is left.
    const pointwise::cpu::Schedules schedules(lower(*graph, {ElementType::bfloat16, 4}),
                                              {1, arity, count}, count > arity);
    to_function(repaired_graph(schedules.graph, schedules.arguments), schedules.arguments,
                "compute");
    std::string uniform(count, 1);
    uniform[0] = 0;
    for (const auto& schedule : {schedules.for_uniform_sources(uniform), schedules.careful()}) {
      for (const auto& code : {schedule.setup, schedule.body}) {
        for (const auto& instruction : code) {
          for (const int place : {instruction.a, instruction.b, instruction.c}) {
            ASSERT_TRUE(place >= 0 && place < schedule.places) << canonical;
          }
        }
      }
    }
  }
}

TEST(Fuzz, TextIsRefusedOrWorks) {
  const char* asked = std::getenv("MYOPS_FUZZ_ROUNDS");
  const int rounds = asked != nullptr ? std::stoi(asked) : 8000;
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  std::vector<std::string> corpus{std::string(kSeed)};
  for (int round = 0; round < rounds; ++round) {
    const std::string text = mutated(corpus[random() % corpus.size()], random);
    formula::Description parsed;
    try {
      parsed = formula::parse(text);
    } catch (const c10::ValueError&) {
      continue;
    }
    ASSERT_NO_FATAL_FAILURE(exercise(parsed));
    corpus.push_back(text);
  }
  EXPECT_GT(std::ssize(corpus), rounds / 50);
  EXPECT_LT(std::ssize(corpus), rounds / 2);
}

}  // namespace
}  // namespace myops::fuzz
