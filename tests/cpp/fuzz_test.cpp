// Mutates formulas' texts under the sanitizers. Whatever the parser accepts must then survive
// everything that a graph meets. MYOPS_FUZZ_ROUNDS sets the length of the run.
#include <c10/util/Exception.h>
#include <gtest/gtest.h>
#include <myops/formula/derivative.h>
#include <myops/formula/lower.h>
#include <myops/formula/repair.h>
#include <myops/formula/source.h>
#include <myops/formula/stages.h>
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

constexpr std::string_view kSeedWithAxes = R"(myops formula 1
seed(x, y; a=1, b=a)
argument 0
argument 1
argument 2
argument 3
mean 1 0
add 4 2
sqrt 5
divide 1 6
nonempty 6 7
amax 6 8
index 2
less 10 9
where 7 3 11
only_last 1 3
sum 3 12 13
length 5 1
exp 14
multiply 16 15
with_ndim 4 17
results 18 6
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
                                      "mean 2",
                                      "sum 1",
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

// Each stage must be pointwise, and read only what earlier ones have made.
void exercise_stages(const formula::Description& parsed) {
  const formula::DerivedGraph value(parsed);
  std::vector<int> all(value.arguments.arity);
  std::iota(all.begin(), all.end(), 0);
  const formula::DerivedGraph backward(value, {formula::Derivation::Kind::backward, all, {0}}, "");
  const formula::DerivedGraph twice(backward, {formula::Derivation::Kind::forward, {0}}, "");
  for (const formula::DerivedGraph* routine : {&value, &backward, &twice}) {
    const formula::Stages stages(*routine, lower(routine->graph, {ElementType::float32}),
                                 parameters_of_rows(value.graph, value.arguments));
    std::vector<bool> is_made(routine->arguments.count + stages.shape_values.size(), true);
    is_made.resize(stages.varies.size());
    for (const formula::Stage& stage : stages.list) {
      for (const int source : stage.sources) {
        ASSERT_TRUE(is_made[source] && (stages.varies[source] & ~stage.varies) == 0)
            << to_text(parsed);
      }
      pointwise::cpu::Schedules(stage.graph, stage.arguments, true).careful();
      for (const formula::Stage::Result& result : stage.results) {
        if (result.kind != formula::Stage::Result::output) is_made[result.target] = true;
      }
    }
  }
}

void exercise(const formula::Description& parsed) {
  const std::string canonical = to_text(parsed);
  ASSERT_EQ(to_text(formula::parse(canonical)), canonical);
  to_header(parsed, "Fuzzed");
  if (axes_of(parsed.graph) != 0) return exercise_stages(parsed);

  const int arity = formula::Signature(parsed.signature).size;
  std::vector<int> all(arity);
  std::iota(all.begin(), all.end(), 0);
  const std::vector<int> first{0};
  const formula::Graph value = without_shape_rules(parsed.graph);
  const formula::Graph backward = backward_graph(value, {1, arity, arity}, all, first);
  const formula::Graph twice = forward_graph(backward, {1, arity, arity + 1}, first);
  for (const auto& [graph, count] : {std::pair(&value, arity), {&twice, arity + 2}}) {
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
  std::vector<std::string> corpus{std::string(kSeed), std::string(kSeedWithAxes)};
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
