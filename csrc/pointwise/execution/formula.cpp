#include <c10/util/Exception.h>
#include <c10/util/Synchronized.h>
#include <myops/pointwise/execution/formula.h>

#include <set>

namespace myops::pointwise {
namespace {

constexpr std::string_view kSlopeSuffix = ".slope";

[[noreturn]] void fail_as_redefined(std::string_view op) {
  TORCH_CHECK(false, "myops: this graph was recorded with a formula of ", op,
              " that has since been redefined. Run the forward pass again");
}

}  // namespace

struct Formula::Name {
  std::atomic<const Formula*> bearer;
  std::set<std::string, std::less<>> versions;  // All that it has had.
};

struct Formula::Registry {
  static c10::Synchronized<Registry>& get() {
    static auto* registry = new c10::Synchronized<Registry>;
    return *registry;
  }

  std::map<std::string, Name, std::less<>> names;
  std::map<std::string, const Formula*, std::less<>> by_text;
  std::map<std::string, const Definition*> compiled;  // By version.
};

Formula::Formula(const std::string& op, formula::Description described,
                 const Definition* definition, bool is_slope)
    : description(std::move(described)),
      signature(description.signature),
      op(op.empty() ? std::string(signature.name) : op),
      version(version_of(description)),
      definition(definition),
      is_slope(is_slope),
      has_linear_rules(formula::has_linear_rules(description.graph)),
      has_custom_gradient(description.graph.has(formula::Operation::custom_gradient)),
      value(*this) {}

std::unique_ptr<Formula> Formula::record(const std::string& op, const Definition& definition,
                                         bool is_slope) {
  const FormulaDefinition& part = is_slope ? definition.slope : definition.formula;
  const formula::Signature signature(definition.signature);
  formula::Graph graph = formula::Graph::of([&] {
    std::vector<formula::Symbol> arguments(signature.size);
    for (int i = 0; i < signature.size; ++i) arguments[i] = formula::argument(i);
    return part.record(arguments.data());
  });
  std::unique_ptr<Formula> made(new Formula(
      op, {definition.signature, part.zero_absorbs, std::move(graph)}, &definition, is_slope));
  made->domain = Constraint::parse(part.domain, signature);
  return made;
}

const Formula& Formula::give_name(std::unique_ptr<Formula> formula) {
  formula->key = c10::str(formula->op, '@', formula->version);
  Registry::get().withLock([&](Registry& registry) {
    Name& name = registry.names[formula->op];
    name.versions.insert(formula->version);
    formula->bearer_of_name_ = &name.bearer;
    name.bearer = formula.get();
    if (formula->definition != nullptr) registry.compiled[formula->version] = formula->definition;
  });
  return *formula.release();
}

const Formula& Formula::define(const std::string& op, const Definition& definition) {
  std::unique_ptr<Formula> formula = record(op, definition, /*is_slope=*/false);
  if (definition.slope.record != nullptr) {
    std::unique_ptr<Formula> slope = record(op, definition, /*is_slope=*/true);
    slope->key = c10::str(op, kSlopeSuffix, '@', formula->version);
    formula->slope = std::move(slope);
  }
  return give_name(std::move(formula));
}

const Formula& Formula::define(const std::string& op, formula::Description description) {
  return give_name(std::unique_ptr<Formula>(new Formula(op, std::move(description), nullptr)));
}

const Formula& Formula::find(std::string_view key) {
  return *Registry::get().withLock([&](Registry& registry) -> const Formula* {
    if (const auto found = registry.by_text.find(key); found != registry.by_text.end()) {
      return found->second;
    }
    const size_t at = key.find('@');
    if (at == key.npos || key.find('\n') != key.npos) {
      formula::Description description = formula::parse(key);
      // The same formula may have been compiled under a name.
      const auto twin = registry.compiled.find(version_of(description));
      auto* formula = new Formula("", std::move(description),
                                  twin == registry.compiled.end() ? nullptr : twin->second);
      formula->key = key;
      return registry.by_text[formula->key] = formula;
    }

    std::string_view op = key.substr(0, at);
    const bool is_slope = op.ends_with(kSlopeSuffix);
    if (is_slope) op.remove_suffix(kSlopeSuffix.size());
    const auto name = registry.names.find(op);
    TORCH_CHECK(name != registry.names.end(), "myops: this graph needs the operator ", op,
                ". Define it, or load its library, first");
    const Formula* formula = name->second.bearer;
    const std::string_view version = key.substr(at + 1);
    if (version != formula->version && name->second.versions.contains(version)) {
      fail_as_redefined(op);
    }
    TORCH_CHECK(!is_slope || formula->slope, "myops: this graph needs the Slope of ", op,
                ", which it no longer has");
    return is_slope ? formula->slope.get() : formula;
  });
}

std::vector<std::string> Formula::keys() {
  return Registry::get().withLock([](const Registry& registry) {
    std::vector<std::string> all;
    for (const auto& [op, name] : registry.names) {
      const Formula& formula = *name.bearer;
      all.push_back(formula.key + (formula.slope ? '.' + formula.slope->version : ""));
    }
    return all;
  });
}

void Formula::check_is_current() const {
  if (bearer_of_name_ == nullptr) return;
  const Formula* bearer = *bearer_of_name_;
  if (bearer != this && bearer->version != version) fail_as_redefined(op);
}

const cpu::Loops* Formula::cpu_loops(LoopKind kind) const {
  const cpu::Loops& loops = definition->cpu.current().loops[static_cast<int>(kind)];
  return loops.for_float.general != nullptr ? &loops : nullptr;
}

const cuda::Launchers* Formula::cuda_launchers(LoopKind kind) const {
  if (definition->cuda == nullptr) return nullptr;
  const cuda::Launchers& launchers = definition->cuda->loops[static_cast<int>(kind)];
  return launchers.launch != nullptr ? &launchers : nullptr;
}

}  // namespace myops::pointwise
