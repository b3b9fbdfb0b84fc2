// Registers operators in users' namespaces, which are known only at run time.
#include <myops/pointwise/dispatch/registration.h>

namespace myops::pointwise {
namespace {

struct UserOperators {
  std::mutex mutex;
  std::deque<torch::Library> libraries;
  void (*listener)(const std::string& name) = nullptr;
};

UserOperators& user_operators() {
  static auto* operators = new UserOperators;
  return *operators;
}

// What TORCH_LIBRARY_FRAGMENT and TORCH_LIBRARY_IMPL do. Fragments let libraries share a namespace.
void add_operator(const std::string& library, const formula::Description& description,
                  c10::function_ref<FormulaPointer(const std::string& name)> define) {
  const std::string& signature = description.signature;
  UserOperators& all = user_operators();
  std::unique_lock lock(all.mutex);
  const std::string name = c10::str(library, "::", formula::Signature(signature).name);
  TORCH_CHECK_VALUE(library != "myops", name,
                    ": the namespace myops is taken. Choose one of your own");
  TORCH_CHECK_VALUE(formula::is_identifier(library), "myops: a namespace must be an identifier");
  if (Operator* existing = Operator::find(name)) {
    constexpr const char* kAdvice = " in this process. Restart it, or choose another name";
    TORCH_CHECK_VALUE(signature == existing->signature.text, name, " is already defined as ",
                      existing->signature.text, ", and cannot become ", signature, kAdvice);
    TORCH_CHECK_VALUE(std::ssize(description.graph.results()) == existing->results, name,
                      " is already defined, and its number of results cannot change", kAdvice);
    TORCH_CHECK_VALUE(
        !existing->is_pointwise || formula::ShapeRules(description.graph).is_pointwise(), name,
        " is already defined as pointwise, and cannot come to look along an axis", kAdvice);
    existing->redefine(define(name));
    return;
  }
  for (const c10::OperatorName& taken : c10::Dispatcher::singleton().getAllOpNames()) {
    TORCH_CHECK_VALUE(taken.name != name && taken.name != name + "_", "myops: cannot define ", name,
                      ", because there is already an operator ", taken.name);
  }
  const Operator& op = Operator::define(define(name));
  const auto open = [&](torch::Library::Kind kind, std::optional<c10::DispatchKey> key) -> auto& {
    return all.libraries.emplace_back(kind, library, key, __FILE__, __LINE__);
  };
  declare(open(torch::Library::FRAGMENT, std::nullopt), op);
#define MYOPS_KEY(key) c10::DispatchKey::key,
  for (const auto key : {MYOPS_FOR_EACH_DISPATCH_KEY(MYOPS_KEY)}) {
    attach(open(torch::Library::IMPL, key), key, op);
  }
#undef MYOPS_KEY
  const auto listener = all.listener;
  lock.unlock();
  if (listener != nullptr) listener(name);
}

}  // namespace

void register_operator(const char* library, const Definition& definition) {
  add_operator(library, formula::parse(definition.formula.text),
               [&](const std::string& name) { return Formula::define(name, definition); });
}

void define_operator(const std::string& library, std::string_view text) {
  const formula::Description description = formula::parse(text);
  add_operator(library, description,
               [&](const std::string& name) { return Formula::define(name, description); });
}

std::vector<std::string> watch_operators(void (*listener)(const std::string& name)) {
  const std::scoped_lock lock(user_operators().mutex);
  user_operators().listener = listener;
  return Operator::names();
}

const char* try_register_operators(const char* library, std::span<const Definition> definitions) {
  thread_local std::string refusal;
  try {
    for (const Definition& definition : definitions) register_operator(library, definition);
    return nullptr;
  } catch (const c10::Error& error) {
    refusal = error.what_without_backtrace();
  } catch (const std::exception& error) {
    refusal = error.what();
  }
  return refusal.c_str();
}

// What libraries that were built on earlier releases call as they load.
#define MYOPS_REFUSE(function, definition)                                                   \
  MYOPS_API const char* function() asm(                                                      \
      "_ZN5myops9pointwise22try_register_operatorsEPKcSt4spanIKNS0_" definition              \
      "ELm18446744073709551615EE");                                                          \
  const char* function() {                                                                   \
    return "myops: this library of formulas was built for an earlier myops. Build it again"; \
  }
MYOPS_REFUSE(refuse_first_release, "10Definition")
MYOPS_REFUSE(refuse_second_release, "10DefinitionB2v3")
#undef MYOPS_REFUSE

}  // namespace myops::pointwise
