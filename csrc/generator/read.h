// Runs a formula's struct, for the generator.
#pragma once

#include <myops/formula/formula.h>
#include <myops/formula/gradient_rules.h>
#include <myops/generator/loops.h>

namespace myops::generator {

// The rest of what a struct says is for its functions and modules.
struct Struct {
  Entry entry;
  int header;
  std::string qualified_name;
  std::string initial = {};
  std::string description = {};
  int channel_dim = -1;
  bool positional_inplace = false;
  bool own_module = false;
};

// The build writes this: it calls `read` on each struct that may be a formula.
void read_headers(std::vector<Struct>& structs);

inline std::vector<formula::Symbol> results_of(formula::Symbol result) { return {result}; }

template <class... Results>
std::vector<formula::Symbol> results_of(const std::tuple<Results...>& results) {
  return std::apply([](auto... each) { return std::vector{formula::Symbol(each)...}; }, results);
}

template <class Applied, int... kPosition>
Part read_part(const char* signature, std::integer_sequence<int, kPosition...> /*all*/) {
  static_assert(
      requires(formula::Symbol x) { Applied::apply((static_cast<void>(kPosition), x)...); },
      "myops: a formula's apply must take one `auto` argument for each name in its signature");
  Part part{{signature, formula::Graph::of([] {
               const formula::Symbol arguments[] = {formula::argument(kPosition)...};
               const formula::ZeroAbsorbs scope(requires { requires Applied::zero_absorbs; });
               return results_of(Applied::apply(arguments[kPosition]...));
             })}};
  check_custom_gradients(part.description.graph);
  if constexpr (requires { Applied::domain; }) part.domain = Applied::domain;
  return part;
}

template <class T>
concept HasSignature = std::is_pointer_v<decltype(&T::signature)> && requires {
  typename std::integral_constant<size_t, std::string_view(T::signature).size()>;
};

template <class T>
void read(std::vector<Struct>& structs, int header, const char* qualified_name) {
  if constexpr (HasSignature<T>) {
    constexpr std::make_integer_sequence<int, formula::Signature(T::signature).size> kPositions;
    Struct& found = structs.emplace_back(
        Struct{{read_part<T>(T::signature, kPositions)}, header, qualified_name});
    Entry& entry = found.entry;
    int orders = 1;
    if constexpr (requires { T::fused_orders; }) orders = T::fused_orders;
    entry.formula.lineages = usual_lineages(entry.formula.description, orders);
    if constexpr (requires { typename T::Slope; }) {
      static_assert(formula::Signature(T::signature).inputs == 1,
                    "myops: a Slope needs a formula of one input");
      const formula::Graph& graph = entry.formula.description.graph;
      if (graph.results().size() > 1 || axes_of(graph) != 0)
        formula::fail("myops: a Slope needs a formula of one result, with no reduction");
      entry.slope = read_part<typename T::Slope>(T::signature, kPositions);
      if (entry.formula.lineages.size() > 1) entry.slope->lineages = {"s"};
    }
    if constexpr (requires { T::builtin; }) entry.builtin = T::builtin;
    if constexpr (requires { T::initial; }) found.initial = T::initial;
    if constexpr (requires { T::description; }) found.description = T::description;
    if constexpr (requires { T::channel_dim; }) found.channel_dim = T::channel_dim;
    if constexpr (requires { T::own_module; }) found.own_module = T::own_module;
    if constexpr (requires { T::positional_inplace; })
      found.positional_inplace = T::positional_inplace;
  }
}

}  // namespace myops::generator
