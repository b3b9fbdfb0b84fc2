#include <c10/util/Exception.h>
#include <c10/util/Synchronized.h>
#include <c10/util/hash.h>
#include <myops/formula/errors.h>
#include <myops/pointwise/execution/formula.h>

#include <atomic>
#include <set>

void myops::formula::refuse_value(const std::string& message) { TORCH_CHECK_VALUE(false, message); }
void myops::formula::fail(const std::string& message) { TORCH_CHECK(false, message); }

namespace myops::pointwise {
namespace {

constexpr std::string_view kSlopeSuffix = ".slope";

// A stored program passes a formula's text on each call, and holds nothing between calls. So the
// latest few that came as text are kept, with their derivatives.
constexpr size_t kKeptTexts = 128;

[[noreturn]] void fail_as_redefined(std::string_view op) {
  TORCH_CHECK(false, "myops: this graph was recorded with a formula of ", op,
              " that has since been redefined. Run the forward pass again");
}

std::vector<Constraint> parse_domain(std::string_view domain, const formula::Signature& signature) {
  std::vector<Constraint> constraints;
  while (!domain.empty()) {
    std::string_view clause = formula::take_until(domain, ',');
    const int position = signature.position_of(formula::take_until(clause, ' '));
    const std::string text(clause);
    const std::string_view relation = formula::take_until(clause, ' ');
    const bool unequal = relation == "!=";
    const bool less = unequal || relation == "<" || relation == "<=";
    const bool greater = unequal || relation == ">" || relation == ">=";
    const auto [limit, length] = formula::leading_number(clause);
    TORCH_CHECK_VALUE(position >= signature.inputs && (less || greater) && length > 0,
                      "myops: the domain of ", signature.name,
                      " must compare parameters with numbers, as in 'sigma > 0, shift != 0'");
    constraints.push_back(
        {position, limit, less, !unequal && relation.ends_with('='), greater, text});
  }
  return constraints;
}

std::string version_of(const formula::Description& description) {
  return c10::sha1(to_text(description)).str().substr(0, 16);
}

}  // namespace

struct Formula::Name {
  FormulaPointer current;
  std::atomic<const Formula*> address_of_current;  // To compare with, without the lock.
  std::set<std::string, std::less<>> versions;     // All that it has had.
};

struct Formula::Registry {
  static c10::Synchronized<Registry>& get() {
    static auto* registry = new c10::Synchronized<Registry>;
    return *registry;
  }

  FormulaPointer with_text(std::string_view text) const {
    const auto found = unnamed.find(text);
    return found == unnamed.end() ? nullptr : found->second.lock();
  }

  FormulaPointer add_unnamed(std::string_view text, const formula::Description& description) {
    if (unnamed.size() >= 2 * unnamed_when_swept + kKeptTexts) {
      std::erase_if(unnamed, [](const auto& entry) { return entry.second.expired(); });
      unnamed_when_swept = unnamed.size();
    }
    // The same formula may have been compiled under a name.
    const auto twin = compiled.find(version_of(description));
    const std::shared_ptr<Formula> made(
        new Formula("", description, twin == compiled.end() ? nullptr : twin->second));
    made->key = text;
    unnamed[made->key] = made;
    return made;
  }

  std::map<std::string, Name, std::less<>> names;
  std::map<std::string, const Definition*> compiled;                         // By version.
  std::map<std::string, std::weak_ptr<const Formula>, std::less<>> unnamed;  // By text.
  size_t unnamed_when_swept = 0;
  std::array<FormulaPointer, kKeptTexts> kept;
  size_t next_kept = 0;
};

Formula::Formula(const std::string& op, formula::Description described,
                 const Definition* definition, bool is_slope)
    : description(std::move(described)),
      signature(description.signature),
      op(op.empty() ? std::string(signature.name) : op),
      version(version_of(description)),
      definition(definition),
      is_slope(is_slope),
      value(*this) {}

FormulaPointer Formula::give_name(std::shared_ptr<Formula> formula) {
  formula->key = c10::str(formula->op, '@', formula->version);
  Registry::get().withLock([&](Registry& registry) {
    Name& name = registry.names[formula->op];
    name.versions.insert(formula->version);
    formula->name_ = &name;
    name.address_of_current = (name.current = formula).get();
    if (formula->definition != nullptr) registry.compiled[formula->version] = formula->definition;
  });
  return formula;
}

FormulaPointer Formula::define(const std::string& op, const Definition& definition) {
  const auto read = [&](const FormulaDefinition& part, bool is_slope) {
    std::shared_ptr<Formula> made(
        new Formula(op, formula::parse(part.text), &definition, is_slope));
    made->domain = parse_domain(part.domain, made->signature);
    return made;
  };
  std::shared_ptr<Formula> formula = read(definition.formula, /*is_slope=*/false);
  if (definition.slope.text != nullptr) {
    const std::shared_ptr<Formula> slope = read(definition.slope, /*is_slope=*/true);
    slope->key = c10::str(op, kSlopeSuffix, '@', formula->version);
    formula->slope = slope;
  }
  return give_name(std::move(formula));
}

FormulaPointer Formula::define(const std::string& op, formula::Description description) {
  return give_name(std::shared_ptr<Formula>(new Formula(op, std::move(description), nullptr)));
}

FormulaPointer Formula::of(const formula::Description& description) {
  const std::string text = to_text(description);
  return Registry::get().withLock([&](Registry& registry) {
    const FormulaPointer known = registry.with_text(text);
    return known ? known : registry.add_unnamed(text, description);
  });
}

FormulaPointer Formula::named(std::string_view op) {
  return Registry::get().withLock([&](const Registry& registry) {
    const auto name = registry.names.find(op);
    return name == registry.names.end() ? nullptr : name->second.current;
  });
}

FormulaPointer Formula::find(std::string_view key) {
  return Registry::get().withLock([&](Registry& registry) {
    const size_t at = key.find('@');
    if (at == key.npos || key.find('\n') != key.npos) {
      if (FormulaPointer known = registry.with_text(key)) return known;
      FormulaPointer made = registry.add_unnamed(key, formula::parse(key));
      registry.kept[registry.next_kept++ % kKeptTexts] = made;
      return made;
    }

    std::string_view op = key.substr(0, at);
    const bool is_slope = op.ends_with(kSlopeSuffix);
    if (is_slope) op.remove_suffix(kSlopeSuffix.size());
    const auto name = registry.names.find(op);
    TORCH_CHECK(name != registry.names.end(), "myops: this graph needs the operator ", op,
                ". Define it, or load its library, first");
    const FormulaPointer& formula = name->second.current;
    const std::string_view version = key.substr(at + 1);
    if (version != formula->version && name->second.versions.contains(version)) {
      fail_as_redefined(op);
    }
    TORCH_CHECK(!is_slope || formula->slope, "myops: this graph needs the Slope of ", op,
                ", which it no longer has");
    return is_slope ? formula->slope : formula;
  });
}

std::vector<std::string> Formula::keys() {
  return Registry::get().withLock([](const Registry& registry) {
    std::vector<std::string> all;
    for (const auto& [op, name] : registry.names) {
      const Formula& formula = *name.current;
      all.push_back(formula.key + (formula.slope ? '.' + formula.slope->version : ""));
    }
    return all;
  });
}

int64_t Formula::unnamed_count() {
  return Registry::get().withLock([](const Registry& registry) {
    return std::ranges::count_if(registry.unnamed,
                                 [](auto& entry) { return !entry.second.expired(); });
  });
}

void Formula::check_is_current() const {
  if (name_ != nullptr && name_->address_of_current != this && named(op)->version != version) {
    fail_as_redefined(op);
  }
}

}  // namespace myops::pointwise
