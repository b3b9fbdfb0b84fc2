// The program that the build runs on formula headers: generator <folder> <library> <stem>...
//
// It writes <stem>.loops.h and <stem>.cu for each header, <library>_definitions.h, and
// <library>_facts.json for the scripts that write the functions and modules. It needs no torch, so
// any host can build it.
#include <myops/formula/errors.h>
#include <myops/formula/source.h>
#include <myops/generator/read.h>

#include <fstream>
#include <iostream>

// One source is one command for a cross-compiling build's host compiler.
#include <myops/formula/axes.cpp>
#include <myops/formula/derivative.cpp>
#include <myops/formula/factor.cpp>
#include <myops/formula/gradient_rules.cpp>
#include <myops/formula/graph.cpp>
#include <myops/formula/lineage.cpp>
#include <myops/formula/lower.cpp>
#include <myops/formula/range.cpp>
#include <myops/formula/repair.cpp>
#include <myops/formula/source.cpp>
#include <myops/formula/stages.cpp>
#include <myops/formula/taylor.cpp>
#include <myops/formula/text.cpp>
#include <myops/generator/loops.cpp>

void myops::formula::fail(const std::string& message) {
  std::cerr << message << '\n';
  std::exit(1);
}
void myops::formula::refuse_value(const std::string& message) { fail(message); }

namespace myops::generator {
namespace {

// A file that keeps its time is not compiled again.
void write_if_changed(const std::string& path, const std::string& text) {
  if (concat(std::ifstream(path).rdbuf()) == text) return;
  if (!(std::ofstream(path) << text << std::flush)) formula::fail("myops: cannot write " + path);
}

// From a list such as "alpha_p=0.8, alpha_n=0.8". Empty if it is not there.
std::string_view value_in(std::string_view list, std::string_view name) {
  while (!list.empty()) {
    std::string_view entry = formula::take_until(list, ',');
    if (formula::take_until(entry, '=') == name) return formula::trimmed(entry);
  }
  return {};
}

std::string facts_of(const Struct& found) {
  const auto field = [](const char* key, std::string_view value) {
    return concat('"', key, "\":", formula::to_literal(value), ',');
  };
  const formula::Signature signature(found.entry.formula.description.signature);
  std::string arguments;
  for (const auto& [name, default_value, same_as] :
       std::span(signature.arguments, signature.size)) {
    arguments +=
        concat(arguments.empty() ? "{" : ",{", field("name", name), field("default", default_value),
               field("initial", value_in(found.initial, name)), "\"follows\":", std::boolalpha,
               same_as >= 0, '}');
  }
  return concat('{', field("struct", found.qualified_name), field("signature", signature.text),
                field("name", signature.name), field("description", found.description),
                field("builtin", found.entry.builtin), "\"positional_inplace\":", std::boolalpha,
                found.positional_inplace, ",\"own_module\":", found.own_module,
                ",\"results\":", found.entry.formula.description.graph.results().size(),
                ",\"header\":", found.header, ",\"channel_dim\":", found.channel_dim,
                ",\"inputs\":", signature.inputs, ",\"arguments\":[", arguments, "]}");
}

void generate(const std::string& folder, const std::string& library, std::span<char*> stems) {
  std::vector<Struct> structs;
  read_headers(structs);
  std::vector<Entry> all;
  std::string facts;
  for (int header = 0; header < std::ssize(stems); ++header) {
    const size_t first = all.size();
    for (const Struct& found : structs) {
      if (found.header != header) continue;
      all.emplace_back(found.entry).stem = stems[header];
      facts += (facts.empty() ? "" : ",\n") + facts_of(found);
    }
    const Sources sources = sources_of(library, std::span(all).subspan(first));
    write_if_changed(concat(folder, '/', stems[header], ".loops.h"), sources.loops);
    write_if_changed(concat(folder, '/', stems[header], ".cu"),
                     "// Written by myops.\n" + sources.kernels);
  }
  const std::string prefix = folder + '/' + library;
  write_if_changed(prefix + "_definitions.h", definitions_source(library, all));
  write_if_changed(prefix + "_facts.json", '[' + facts + "]\n");
}

}  // namespace
}  // namespace myops::generator

int main(int count, char** words) {
  if (count < 4) myops::formula::fail("Usage: generator <folder> <library> <stem>...");
  myops::generator::generate(words[1], words[2], {words + 3, words + count});
}
